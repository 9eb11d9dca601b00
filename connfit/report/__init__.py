"""The printed summary, the figures and the HTML report, made from a result's findings alone.

Each topic's file (``change``, ``modes``, ``prediction``, ``circuit``, ``post``) holds its sections
and the figures in them. ``contents`` shows how to add either with one decorated function.
"""
