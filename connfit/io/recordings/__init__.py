"""Responses from recordings over time: traces or spike times, cut into windows after each onset."""
