"""Several runs side by side: paired scores, conditions and learning curves."""
