"""Each step of a run: data and settings in, findings out."""
