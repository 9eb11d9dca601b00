name: newton
tol: null
max_iter: null
