"""Hydra config groups, installed as ``connfit.conf``."""
