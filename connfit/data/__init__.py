"""Data sets: the type, its sources and preprocessing."""
