"""Readers for the files that labs save."""
