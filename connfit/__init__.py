"""Fit the circuit that turns one similarity structure into another."""
