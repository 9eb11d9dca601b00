"""The largest data that connfit takes, from a file, an array or the simulator."""

from connfit.errors import InputError

# A similarity matrix of this many stimuli takes 200 MB, and a run holds a few dozen of them.
MAX_STIMULI = 5000
# The values of one layer, which then take 2 GB.
MAX_VALUES = 250_000_000


def check_limit(subject: str, count: float, limit: int, unit: str, remedy: str) -> None:
    """Refuse a size above its limit, as in "The input has 6,000 stimuli, and the limit is …"."""
    if count > limit:
        raise InputError(f"{subject} {count:,.0f} {unit}, and the limit is {limit:,}. {remedy}")
