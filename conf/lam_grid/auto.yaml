name: auto
per_decade: 2
