"""The table of some runs: the settings that differ, and each metric's mean over seeds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from connfit.storage.runs import Run, Settings, differing

CHIEF_METRICS = (
    "r2_test",
    "agreement",
    "n_modes_shown",
    "r2_blind",
    "lam_relative",
    "decomp_r2_offdiag",
    "align_linear_mean",
    "diag_std",
    "r2_strength",
    "r2_ridge",
    "r2_test_anchored",
    "r2_responses",
)
SEEDS = ("seed", "data.seed", "model.random_state", "versus.random_state")


@dataclass(frozen=True, eq=False)
class Variant:
    """Runs that differ in nothing but their seeds. It is one row of the table.

    Attributes:
        settings: those that tell it from the other variants. One that does not apply is None.
    """

    settings: Settings
    runs: list[Run]

    @property
    def label(self) -> str:
        """As in ``data=chae2019 model=free``."""
        return " ".join(as_words(self.settings)) or self.runs[0].name

    def data_label(self, varied: Collection[str] = ()) -> str:
        """The data's name, and the settings that differ, but for those that a study varies."""
        others = as_words(self.settings, without=["data", *varied])
        return " ".join([self.runs[0].data_label, *others])

    def seed_words(self, run: Run) -> list[str]:
        """What tells one of the runs from the others, as in ``seed=1``."""
        varied = [key for key in SEEDS if len({own.settings.get(key) for own in self.runs}) > 1]
        # A model's random state usually just follows the seed.
        if "seed" in varied:
            varied = [key for key in varied if not self._follows_the_seed(key)]
        return [f"{key}={run.settings.get(key)}" for key in varied]

    def _follows_the_seed(self, key: str) -> bool:
        are_equal = all(run.settings.get(key) == run.settings["seed"] for run in self.runs)
        return key.endswith("random_state") and are_equal

    def values(self, metrics: Sequence[str]) -> pd.DataFrame:
        """A row for each run and a column for each metric, with NaN where one does not apply."""
        return pd.DataFrame([run.metrics for run in self.runs], columns=metrics, dtype=float)


def as_words(settings: Settings, without: Collection[str] = ()) -> list[str]:
    """Each setting that applies, as ``KEY=VALUE``."""
    return [
        f"{key}={value}"
        for key, value in settings.items()
        if value is not None and key not in without
    ]


def chief_metrics(runs: Sequence[Run]) -> list[str]:
    """Those of ``CHIEF_METRICS`` that any of the runs has."""
    return [name for name in CHIEF_METRICS if any(name in run.metrics for run in runs)]


def with_ends(*metrics: str) -> list[str]:
    """Each metric's name, followed by those of its interval's ends."""
    return [metric + end for metric in metrics for end in ("", "_low", "_high")]


def distinct_settings(runs: Sequence[Run], ignored: Collection[str] = ()) -> list[Settings]:
    """For each run, the settings that tell the runs apart. An edited module counts as ``code``."""
    digests: dict[str, set[str]] = {}
    for run in runs:
        for module, digest in run.code.items():
            digests.setdefault(module, set()).add(digest)
    edited = sorted(module for module in digests if len(digests[module]) > 1)

    all_settings = []
    for run in runs:
        settings = {key: value for key, value in run.settings.items() if key not in ignored}
        versions = [run.code[module][:6] for module in edited if module in run.code]
        settings["code"] = "+".join(versions) or None
        all_settings.append(settings)
    keys = differing(all_settings)
    return [{key: settings.get(key) for key in keys} for settings in all_settings]


def group_seeds(runs: Sequence[Run]) -> list[Variant]:
    """The runs as variants, in their order. The same work done twice is not a second seed."""
    variants: dict[tuple[Any, ...], Variant] = {}
    works = set()
    for run, settings in zip(runs, distinct_settings(runs, SEEDS), strict=True):
        key = tuple(settings.values())
        work = (key, seeds_of(run), round(run.metrics["r2_test"], 9))
        if work not in works:
            works.add(work)
            variants.setdefault(key, Variant(settings, [])).runs.append(run)
    return list(variants.values())


def outcomes(runs: Sequence[Run]) -> dict[str, str]:
    """The columns ``outcome`` and, if it applies, ``outcome_within``, with each that occurs."""
    columns = {"outcome": " / ".join(dict.fromkeys(run.outcome for run in runs))}
    if within := [run.outcome_within for run in runs if run.outcome_within]:
        columns["outcome_within"] = " / ".join(dict.fromkeys(within))
    return columns


def mode_counts(runs: Sequence[Run]) -> list[str]:
    """Each number of tested modes that occurs. For a broad change it is "more than" those tried."""
    counts = [
        f"{'more than ' if run.texts.get('modes_extent') == 'broad' else ''}{count:.0f}"
        for run in runs
        if (count := run.metrics.get("n_modes_shown")) is not None
    ]
    return list(dict.fromkeys(counts))


def seeds_of(run: Run) -> tuple[Any, ...]:
    return tuple(run.settings.get(key) for key in SEEDS)


def runs_table(
    variants: Sequence[Variant], metrics: Sequence[str], varied: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """A row for each variant: its settings, its number of ``runs``, its metrics and ``outcome``.

    Each metric is a mean over seeds, and ``NAME_sd`` is its standard deviation.

    Args:
        varied: for a study, the column in which to give each key that it varies. All the other
            settings are then joined in the column ``data``. By default each has its own column.
    """
    ends = {name + end for name in metrics for end in ("_low", "_high")}
    rows = []
    for variant in variants:
        if varied is None:
            row = dict(variant.settings)
        else:
            row = {"data": variant.data_label(varied)}
            row |= {column: variant.runs[0].settings.get(key) for key, column in varied.items()}
        row["runs"] = len(variant.runs)
        for name, values in variant.values(metrics).items():
            row[name] = values.mean()
            if name not in ends:
                row[f"{name}_sd"] = values.std()
        rows.append(row | outcomes(variant.runs))
    table = pd.DataFrame(rows)
    # pandas would turn a setting's whole numbers into floats, where some variant lacks it.
    for column in table:
        if any(row.get(column, 0) is None for row in rows):
            table[column] = pd.Series([row[column] for row in rows], dtype=object)
    return table


def target_of(run: Run) -> tuple[Any, ...]:
    """The preprocessing that decides which similarities a run predicts, whatever its name."""
    return tuple(run.config["preprocess"].get(key) for key in ("center", "scale", "rms"))


def cautions(variants: Sequence[Variant]) -> list[str]:
    """A sentence for each reason why the variants' scores cannot be compared."""
    folds_by_data: dict[frozenset[str], set[frozenset[str]]] = {}
    for variant in variants:
        data = frozenset(run.data_digest for run in variant.runs)
        folds = frozenset(run.folds_digest for run in variant.runs)
        folds_by_data.setdefault(data, set()).add(folds)

    sentences = []
    if len(folds_by_data) > 1:
        sentences.append(
            "These runs were scored on different data. Compare scores only within one data set. "
            "To ask whether the data sets show the same change, run `connfit conditions`."
        )
    if any(len(folds) > 1 for folds in folds_by_data.values()):
        sentences.append(
            "Runs on the same data were scored on different folds. Give them the same cv and seeds."
        )
    if len({target_of(variant.runs[0]) for variant in variants}) > 1:
        sentences.append(
            "These runs were preprocessed differently, so they predict different similarities."
        )
    return sentences
