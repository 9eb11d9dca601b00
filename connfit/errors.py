"""The error and the warning that connfit addresses to its user."""


class InputError(ValueError):
    """Bad data or settings. The message names the cause and the remedy."""


class ConnfitWarning(UserWarning):
    """The result stands, but with a caveat that the user should read."""
