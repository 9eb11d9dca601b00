"""Held-out data, the choice of parameters, scores, baselines and their uncertainty.

Data pass through these modules in order. ``splits`` cuts the raw arrays into a training and a test
part. ``folds`` preprocesses both by the training part alone. ``selection`` chooses a model's
parameters on some folds. ``held_out`` nests that choice inside the folds that score it, beside the
``baselines``. ``scores`` turns the errors into R² with intervals.
"""
