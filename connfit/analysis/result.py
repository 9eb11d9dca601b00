"""``Findings`` here is the public name under which a result's attributes can be looked up."""

from connfit.result import Record as Findings  # noqa: F401
