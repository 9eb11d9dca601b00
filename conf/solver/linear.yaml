name: linear
tol: null
max_iter: null
