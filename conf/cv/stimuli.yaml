name: stimuli
n_splits: 5
n_inner: 5
n_repeats: 1
shuffle: true
