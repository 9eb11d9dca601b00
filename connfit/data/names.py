"""Names: their clean form, what they look like, and which of them are the same stimulus."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from connfit.errors import InputError

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}")
# Spellings that may say more than their value: item 1.10, the angle +5, the well 1E3.
_TELLING_SPELLING = re.compile(r"[-+]?\d+\.\d*[1-9]0+|\+\d+|\d+[eE]\d+")
_SMILES = re.compile(r"(\[[^\]]+\]|Br|Cl|[BCNOPSFIbcnops]|[\d%=#()/\\.@+-])+")
_MOST_COMPARED = 500  # names, each of which is compared with all the others

# The words that are typical of each kind of heading.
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
    "bookkeeping": "trial trials rep repeat repetition replicate session date day time id index "
    "number num nr conc concentration dose dilution fov depth weight wt mw mol area radius "
    "diameter centroid npix xpix ypix xpos ypos zpos skew skewness compact compactness snr iscell",
    "dose": "conc concentration concentrations dose doses dilution dilutions molarity ppm "
    "intensity contrast luminance",
    "quantity": "angle orientation direction frequency speed size depth",
    "unit": "s ms um µm μm mm px g mg",
    "occasion": "date day cohort batch",
    "remarks": "remark remarks note notes comment comments readme info description legend",
    "animal": "animal mouse rat fly fish larva worm monkey bird locust bee individual participant "
    "fov field plane",
    "time": "time times timestamp timestamps t sec seconds",
    "ticks": "frame frames sample samples",
    "other unit": "ms msec milliseconds min minutes",
    "onset": "onset onsets start time times frame frames sample samples",
    "summary": "total totals mean average avg sum sd std stdev sem median",
}
_WORD_SETS = {kind: frozenset(text.split()) for kind, text in _WORDS.items()}


def clean(name: object) -> str:
    """Without surrounding spaces or quotes, and with one spelling of spaces and accents."""
    text = " ".join(unicodedata.normalize("NFC", str(name)).replace("\ufeff", "").split())
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1].strip() if quoted else text


def unescaped(name: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking a name for a formula."""
    return re.sub(r"^'(?='*\s*[=+\-@])", "", name)


def by_value(name: str) -> str:
    """One spelling of a number, such as 1.00E-04 and 0.00010. Plain digits are left as they are."""
    return f"{float(name):.15g}" if NUMBER.fullmatch(name) and not name.isdigit() else name


def canonical(name: str) -> str:
    """As ``by_value``, but a name keeps a spelling that may matter, as 1.10 does beside 1.1."""
    return name if _TELLING_SPELLING.fullmatch(name) else by_value(name)


def item_numbers(names: Collection[str]) -> set[str]:
    """The names that count items and are no decimal fractions, such as 1.10 after 1.9."""
    decimals = [name for name in names if re.fullmatch(r"\d+\.\d+", name)]
    if len({len(name.partition(".")[2]) for name in decimals}) < 2:
        # Zeros that give all numbers the same length are only padding.
        return set()
    present, items = set(decimals), set()
    for name in decimals:
        whole, _, item = name.partition(".")
        if item.endswith("0") and f"{whole}.{int(item) - 1}" in present:
            items.add(name)
    return items


def same_values(names: Iterable[str]) -> list[str]:
    """Names that are one number in several spellings, apart from those that count items."""
    names = set(names)
    by_number = _grouped(sorted(names - item_numbers(names)), by_value)
    return [name for spellings in by_number.values() if len(spellings) > 1 for name in spellings]


def meant_by(value: str, names: Collection[str]) -> list[str]:
    """The names that a value in an option stands for: itself, or else the same number."""
    key, spelling = value_key(value), canonical(clean(value))
    equal = [name for name in names if value_key(name) == key]
    if not any(map(_TELLING_SPELLING.fullmatch, [spelling, *equal])):
        return equal
    if spelling in equal:
        return [spelling]
    if spelling in item_numbers([spelling, *names]):
        return []
    items = item_numbers(names)
    return [name for name in equal if name not in items]


def unpadded(name: str) -> str:
    """Without the zeros that pad whole numbers: 01 is 1, and odour_01 is odour_1."""
    return re.sub(r"(?<![\d.,])0+(?=\d)", "", name)


def value_key(value: str) -> str:
    """One spelling for each number and truth value."""
    value = by_value(clean(value))
    value = {"true": "1", "false": "0"}.get(value.lower(), value)
    return unpadded(value) if value.isdigit() else value


def words(name: str) -> list[str]:
    """The words in a name, in lower case: stimulus and id in ``stimulusID_2``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())


def is_plain(name: str) -> bool:
    """Whether a name is made of words, unlike roi12 or DM1."""
    return not any(map(str.isdigit, name)) or name.startswith("Unnamed")


def count_start(names: Sequence[str]) -> int | None:
    """0 or 1, if the names are all the whole numbers from there up, in any order."""
    if not names or not all(name.isdecimal() for name in names):
        return None
    numbers = sorted(map(int, names))
    first = numbers[0]
    if first in (0, 1) and numbers == list(range(first, first + len(names))):
        return first
    return None


def are_row_numbers(names: Sequence[str]) -> bool:
    """Whether the names count up from 0 or 1, in order."""
    return count_start(names) is not None and list(names) == sorted(names, key=int)


def are_serial(names: Iterable[str]) -> bool:
    """Whether names differ only by a small number, as fly1 and fly2 do, unlike M0417 and M0533."""
    small_number = re.compile(r"(?<!\d)\d\d?(?!\d)")
    around_numbers = {tuple(small_number.split(name)) for name in names}
    return len(around_numbers) == 1 and len(around_numbers.pop()) == 2


def suggests(name: str, *kinds: str) -> bool:
    """Whether a name holds a word typical of one of these kinds of column."""
    return any(word in _WORD_SETS[kind] for word in words(name) for kind in kinds)


def is_summary(name: str) -> bool:
    """Whether a name is one like Total or SD."""
    return name.lower().strip(":.").removeprefix("grand ") in _WORD_SETS["summary"]


def natural(name: str) -> tuple[object, ...]:
    """A sort key that puts 2 before 10, whatever the letter case."""
    name = clean(name)
    if NUMBER.fullmatch(name):
        return 0, float(name), name
    # The parts are text and digits by turns.
    parts = re.split(r"([0-9]+)", name.casefold())
    return 1, [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def listed(names: Iterable[str], most: int = 8) -> str:
    """The first few names in quotes, for a message."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)) for name in names[:most]) + more


def duplicates(names: Iterable[str]) -> list[str]:
    """The names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]


def _is_smiles(name: str) -> bool:
    """Case tells an aromatic atom, which only a ring can have, from an aliphatic one."""
    if not _SMILES.fullmatch(name):
        return False
    bare = re.sub(r"\[[^\]]+\]", "C", name)
    rings = Counter(re.findall(r"\d", bare))
    closed = bool(rings) and all(count % 2 == 0 for count in rings.values())
    return closed and len(re.findall("[A-Za-z]", bare)) >= 3


def match(names: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """For each of the others that is among the names, how it is spelt there.

    Equal names match. The rest match regardless of letter case, and then of padding zeros, unless
    they are SMILES or count items, or either list itself tells such names apart.
    """
    items = item_numbers({part for name in names for part in name.split(" / ")})
    items |= item_numbers({part for name in others for part in name.split(" / ")})

    def without_padding(name: str) -> str:
        parts = (part if part in items else by_value(part) for part in name.split(" / "))
        return unpadded(" / ".join(parts).casefold())

    name_of = {name: name for name in set(names) & set(others)}
    for fold in (str.casefold, without_padding):
        taken = set(name_of.values())
        other_spellings = _grouped(others, fold)
        for key, spellings in _grouped(names, fold).items():
            candidates = other_spellings.get(key, [])
            if set(spellings) <= taken or set(candidates) <= name_of.keys():
                continue
            if _is_smiles(spellings[0]):
                continue
            if len(spellings) > 1 or len(candidates) > 1:
                raise InputError(
                    f"It is unclear which of {listed(spellings)} is which of {listed(candidates)}: "
                    "they differ only by letter case or padding zeros. Spell them alike in both "
                    "layers or, for files, set data.match=exact."
                )
            name_of[candidates[0]] = spellings[0]
    return name_of


def _grouped(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return groups


def lookalikes(names: Iterable[str]) -> list[str]:
    """Different names that are alike but for letter case, letter width or a closing mark."""
    keys = {x: unicodedata.normalize("NFKC", x).casefold().rstrip(".,;:") for x in names}
    twins = set(duplicates(keys.values()))
    return [name for name, key in keys.items() if key in twins and not _is_smiles(name)]


def near_misses(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """Pairs among names that did not match which may be one name, misspelt."""
    other_of = {other.casefold(): other for other in list(others)[:_MOST_COMPARED]}
    pairs = []
    for name in list(names)[:_MOST_COMPARED]:
        folded = name.casefold()
        for close in difflib.get_close_matches(folded, other_of, n=1, cutoff=0.8):
            # Names that differ in their numbers alone, such as roi11 and roi12, are not misspelt.
            same_letters = re.sub(r"\d", "", close) == re.sub(r"\d", "", folded)
            if close == folded or not same_letters:
                pairs.append(f"{name} ~ {other_of[close]}")
    return pairs


def counted(count: int, noun: str, plural: str = "") -> str:
    """As in "1 channel" and "3,160 channels"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def joined(items: Sequence[str], last: str = "and") -> str:
    """As in "a, b and c"."""
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} {last} {items[-1]}"
