name: coarse
per_decade: 1
