"""Names: their clean form, what they look like, and which of them are the same stimulus."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from connfit.errors import InputError

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SMILES = re.compile(r"(\[[^\]]+\]|Br|Cl|[BCNOPSFIbcnops]|[\d%=#()/\\.@+-])+")

_WORDS = {
    "stimulus": "stimulus stimuli stim odor odors odour odours odorant odorants smiles cid cas "
    "condition conditions image images chemical compound molecule angle orientation direction",
    "channel": "channel channels ch chan cell cells neuron neurons roi rois glomerulus glomeruli "
    "glom unit units bouton boutons voxel voxels electrode receptor receptors orn subject",
    "trial": "trial trials rep reps repeat repeats repetition replicate exp run sweep session",
    "label": "name names label labels id index unnamed",
    "metadata": "conc concentration dose dilution animal mouse fly fish fov field plane depth time "
    "date day order number no num nr weight wt mw mol mass class group category type block "
    "carbons length valence intensity volume pressure",
    "summary": "total totals mean average avg sum sd std stdev sem median",
}


def clean(name: object) -> str:
    """Without surrounding spaces or quotes, and with one spelling of spaces and accents."""
    text = " ".join(unicodedata.normalize("NFC", str(name)).replace("\ufeff", "").split())
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1].strip() if quoted else text


def canonical(name: str) -> str:
    """One spelling of a number, such as 1.00E-04 and 0.0001. Plain digits are left as they are."""
    return f"{float(name):.15g}" if NUMBER.fullmatch(name) and not name.isdigit() else name


def suggests(name: str, *kinds: str) -> bool:
    """Whether a name holds a word typical of one of these kinds of column."""
    words = re.findall(
        r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?=[A-Z][a-z]{2})", " ", name).lower()
    )
    return any(word in _WORDS[kind].split() for kind in kinds for word in words)


def is_summary(name: str) -> bool:
    return name.lower().strip(":.") in _WORDS["summary"].split()


def natural(name: str) -> tuple[object, ...]:
    """A sort key that puts 2 before 10, whatever the letter case."""
    if NUMBER.fullmatch(name):
        return 0, float(name), name
    parts = re.split(r"([0-9]+)", name.casefold())
    return 1, [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def listed(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(repr(str(name)) for name in names[:most]) + more


def duplicates(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _is_smiles(name: str) -> bool:
    """Case tells an aromatic atom, which only a ring can have, from an aliphatic one."""
    if not _SMILES.fullmatch(name):
        return False
    bare = re.sub(r"\[[^\]]+\]", "C", name)
    rings = Counter(re.findall(r"\d", bare))
    closed = bool(rings) and all(count % 2 == 0 for count in rings.values())
    return closed and len(re.findall("[A-Za-z]", bare)) >= 3


def match(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """Our name for each of theirs that we share.

    Equal names match. The rest match regardless of letter case, unless they are SMILES, or either
    list itself tells such names apart.
    """
    matched = {name: name for name in set(ours) & set(theirs)}
    spellings: dict[str, tuple[list[str], list[str]]] = {}
    for side, names in enumerate((ours, theirs)):
        for name in names:
            spellings.setdefault(name.casefold(), ([], []))[side].append(name)
    for left, right in spellings.values():
        spare = (
            [name for name in left if name not in matched],
            [n for n in right if n not in matched],
        )
        if not all(spare) or _is_smiles(left[0]):
            continue
        if len(left) > 1 or len(right) > 1:
            raise InputError(
                f"It is unclear which of {listed(left)} is which of {listed(right)}: they differ "
                "only by letter case. Spell them alike in both files, or set data.match=exact."
            )
        matched[right[0]] = left[0]
    return matched
