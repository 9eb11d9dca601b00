name: fine
per_decade: 4
