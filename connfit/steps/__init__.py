"""The steps of a run, which ``connfit.api.analyse`` calls in turn.

``procedure`` builds the objects that the settings describe, and ``arrangement`` puts the data in
the form that is fitted. Each later step takes those two, and returns its ``Findings``.
"""
