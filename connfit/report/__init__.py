"""Figures and the HTML report. Each topic's file holds its sections and the figures in them."""
