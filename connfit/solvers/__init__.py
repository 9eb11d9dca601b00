"""Arrays in, frozen results out. Rows are stimuli throughout."""
