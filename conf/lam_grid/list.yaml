name: list
values: [1e10, 1e9, 1e8, 1e7, 1e6, 1e5, 1e4]
# Whether the values are multiples of s₁⁴.
relative: false
