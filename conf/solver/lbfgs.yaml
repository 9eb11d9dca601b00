name: lbfgs
tol: null
max_iter: null
