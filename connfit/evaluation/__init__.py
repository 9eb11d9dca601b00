"""Held-out schemes, scores, baselines and uncertainty."""
