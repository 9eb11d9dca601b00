connfit data.n_inputs=4 data.n_stimuli=8 data.n_trials=2 tracking=none report.figures=false uncertainty.bootstrap=100 uncertainty.shuffles=1 cv.n_splits=3 cv.n_inner=2 lam_grid=coarse
