name: fixed
# A number, or auto for 0.01·s₁⁴.
value: auto
# Whether the number is a multiple of s₁⁴.
relative: false
