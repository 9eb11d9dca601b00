"""What ``connfit compare``, ``connfit conditions`` and each named study say about some runs.

Each configures the table of ``table.py`` and the plot of ``plot.py``. Nothing is printed or
written here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import pandas as pd

from connfit._checks import check_choice
from connfit.comparison.learning_curve import OUTCOMES
from connfit.comparison.plot import Panel, Plot, split_plot
from connfit.comparison.scores import (
    DAMAGED,
    OTHER_VALUES,
    conclusion,
    paired_by_seed,
    paired_table,
    rank_steps,
)
from connfit.comparison.table import (
    Variant,
    cautions,
    chief_metrics,
    mode_counts,
    outcomes,
    runs_table,
    with_ends,
)
from connfit.errors import InputError
from connfit.findings import Findings

# The terminal shows this many of the chief metrics, and compare.csv has them all.
_N_PRINTED = 3
_R2_LIMITS = (-1, 1.02)
_DIFFERENCE_TITLES = {
    "delta_r2_test": "Minus the first run on the same folds",
    "delta_rank": "Minus the rank below",
}
_BASELINES = {
    "blind": "input-blind",
    "strength": "strength-only",
    "ridge": "ridge",
    "identity": "identity",
}


@dataclass(frozen=True, eq=False)
class Summary:
    """
    Attributes:
        tables: by the name of each one's file. The plot's file is named as the first.
        printed: the sentences and tables for the terminal. A table's index names its rows.
        conclusion: what it all shows, with a line for each paragraph.
    """

    tables: dict[str, pd.DataFrame]
    plot: Plot
    printed: list[str | pd.DataFrame]
    conclusion: str = ""


# connfit compare


def comparison_summary(variants: Sequence[Variant], metrics: Sequence[str] | None) -> Summary:
    """The given metrics, or else the chief ones, and each run's paired differences."""
    runs = [run for variant in variants for run in variant.runs]
    available = sorted({name for run in runs for name in run.metrics})
    for name in metrics or ():
        check_choice("A metric", name, available)
    shown_metrics = metrics or chief_metrics(runs)[:_N_PRINTED]
    shown = runs_table(variants, shown_metrics)
    if "n_modes_shown" in shown:
        shown = shown.drop(columns="n_modes_shown_sd")
        shown["n_modes_shown"] = [" / ".join(mode_counts(one.runs)) or None for one in variants]
    if keys := list(variants[0].settings):
        shown = shown.set_index(keys)
    printed: list[str | pd.DataFrame] = [shown]
    if len(runs) > len(variants):
        printed.append("± is the standard deviation over seeds, and not an interval.")

    # Seeds stay apart here, since each has its own folds.
    names = [
        " ".join([variant.label, *variant.seed_words(run)])
        for variant in variants
        for run in variant.runs
    ]
    steps = rank_steps(runs)
    pairs = paired_table(runs, names, steps)
    pairs.insert(0, "run", names)
    is_paired = pairs["paired_with"] != ""
    if is_paired.any():
        printed.append(
            "Each run's R² minus that of the first on the same folds, with 95% intervals:"
        )
        printed.append(
            pairs[is_paired].set_index("run")[["paired_with", *with_ends("delta_r2_test")]]
        )
    is_stepped = pd.Series([run in steps for run in runs])
    if steps:
        printed.append("Each rank's R² minus that of the rank below it, with 95% intervals:")
        stepped = pairs[is_stepped].set_index("run").astype({"rank_below": int})
        printed.append(stepped[["r2_rank", "rank_below", *with_ends("delta_rank")]])
    # Unequal data, folds and preprocessing have their own cautions.
    noted = pairs[is_paired | is_stepped | pairs["note"].isin([DAMAGED, OTHER_VALUES])]
    notes = [note for note in noted["note"].unique() if note]
    printed += [f"Warning: {caution}" for caution in [*cautions(variants), *notes]]

    tables = {
        "compare": runs_table(variants, metrics or chief_metrics(runs)),
        "compare_paired": noted,
    }
    plot = _comparison_plot(variants, shown_metrics[0], pairs)
    return Summary(tables, plot, printed, conclusion(variants, steps))


def _comparison_plot(variants: Sequence[Variant], metric: str, pairs: pd.DataFrame) -> Plot:
    """A dot for each run, of a metric and of its difference in ``pairs``; and any λ curves."""
    all_simulated = all(variant.runs[0].simulated for variant in variants)
    scores, curves = [], []
    for variant in variants:
        label = variant.label
        if variant.runs[0].simulated and not all_simulated and "simulated" not in label:
            label += " (simulated)"
        columns = list(dict.fromkeys([*with_ends(metric), "r2_blind"]))
        scores.append(variant.values(columns).assign(label=label))
        # Seeds share their grid of λ only roughly, so the first stands for them all.
        curve = pd.DataFrame(variant.runs[0].record["curve"], dtype=float)
        if len(curve) > 1:
            curves.append(curve.assign(label=label))
    dots = pd.concat(scores, ignore_index=True).join(pairs.filter(regex="^delta_(r2_test|rank)"))

    is_score = metric == "r2_test"
    panels = [
        Panel(
            rows=dots,
            along="label",
            series="label",
            values={metric: ""},
            baselines={"r2_blind": "input-blind"} if is_score else {},
            label="held-out R², with 95% interval" if is_score else metric,
        )
    ]
    for difference, title in _DIFFERENCE_TITLES.items():
        if difference in dots and dots[difference].notna().any():
            panels.append(
                Panel(
                    rows=dots,
                    along="label",
                    series="label",
                    values={difference: ""},
                    line=0,
                    title=title,
                    label="paired difference in R², with 95% interval",
                )
            )
    if curves:
        panels.append(
            Panel(
                rows=pd.concat(curves, ignore_index=True),
                along="lam_relative",
                series="label",
                values={"cv_r2": ""},
                curves=True,
                log_along=True,
                limits=_R2_LIMITS,
                along_label="λ in the input's own units",
                label="cross-validated R²",
            )
        )
    return [panels]


# connfit conditions


def conditions_summary(table: pd.DataFrame) -> Summary:
    """``table`` is what ``compare_conditions`` gave."""
    rows = table.assign(pair=table["first"] + " → " + table["second"])
    in_words = table.attrs["conclusion"]
    printed: list[str | pd.DataFrame] = [
        table.drop(columns=["note", "replicates"]).set_index(["first", "second"]),
        "agreement is 1 if the two changes are the same. delta_transfer is the held-out R² in the "
        "second condition of the first's circuit, less that of its own. Intervals are 95%.",
    ]
    for note, noted in rows[rows["note"] != ""].groupby("note", sort=False):
        if str(note) not in in_words:
            printed.append(f"{'; '.join(noted['pair'])}: {note}")
    same_change = Panel(
        rows=rows,
        along="pair",
        values={"agreement": ""},
        line=1,
        # With few replicates, an interval can reach far beyond every estimate.
        limits=(-1.5, 1.5),
        title="Is it the same change?",
        label="agreement, with 95% interval",
    )
    transfer = Panel(
        rows=rows,
        along="pair",
        values={"delta_transfer": ""},
        line=0,
        title="Does the first's circuit predict the second?",
        label="held-out R² less the second's own, with 95% interval",
    )
    return Summary({"conditions": table}, [[same_change, transfer]], printed, in_words)


# The studies whose table has a row for each variant


@dataclass(frozen=True, kw_only=True)
class Study:
    """
    Attributes:
        varied: the keys that the study varies, each with the name of its column.
        metrics: the table's other columns.
        panels: those to draw for each data set.
        paired: a score in which to compare every two variants on one data set. Each variant's
            difference from the first is then also a column of the table.
        judged_by: the score by which a conclusion in words ranks the variants.
    """

    varied: Mapping[str, str]
    metrics: Sequence[str]
    panels: Sequence[Panel]
    paired: str | None = None
    judged_by: str | None = None


_LEADS = ("delta_blind", "delta_strength", "delta_ridge")
_MODELS = Study(
    varied={"model": "model"},
    judged_by="r2_test",
    metrics=[
        *with_ends("r2_test", "r2_test_anchored"),
        *(f"r2_{name}" for name in _BASELINES),
        *with_ends(*_LEADS, *(f"{name}_anchored" for name in _LEADS)),
        "lam_relative",
    ],
    panels=[
        Panel(
            along="model",
            values={"r2_test": "circuit", "r2_test_anchored": "anchored"},
            baselines={f"r2_{name}": title for name, title in _BASELINES.items()},
            limits=_R2_LIMITS,
            label="held-out R², with 95% interval",
        )
    ],
)

_AGREEMENTS = (
    "align_u_mean",
    "align_approx_mean",
    "align_linear_mean",
    "boxed_cos_mean",
    "decomp_r2_offdiag",
    "diag_first_order_r2",
)
_ERRORS = ("notquite_residual_mean", "dropped_coupling_mean", "dropped_cross", "dropped_trace")
_against_lam = partial(
    Panel, along="lam_relative", along_label="relative λ", curves=True, log_along=True
)
_VALIDITY = Study(
    varied={"lam_grid.value": "lam_grid.value"},
    metrics=["lam_relative", "r2_test", *_AGREEMENTS, *_ERRORS],
    panels=[
        _against_lam(values={"r2_test": "r2_test"}, label="held-out R²", limits=_R2_LIMITS),
        _against_lam(
            values={name: name for name in _AGREEMENTS},
            label="agreement (1 is exact)",
            limits=(0, 1.05),
        ),
        _against_lam(
            values={name: name for name in _ERRORS}, label="relative error", log_values=True
        ),
    ],
)

_RECOVERED = {
    "planted_cos_mean": "|cos| with the planted modes",
    "planted_diag_corr": "correlation with the planted diagonal",
    "r2_test": "held-out R²",
}
_RECOVERY = Study(
    varied={"data.n_stimuli": "n_stimuli", "data.noise": "noise"},
    metrics=list(_RECOVERED),
    panels=[
        Panel(
            along="noise",
            series="n_stimuli",
            values={metric: "stimuli"},
            curves=True,
            along_label="trial noise, over the input's RMS",
            label=label,
        )
        for metric, label in _RECOVERED.items()
    ],
)

_STRETCH = {
    "rotation_share": "share of the change that similarity cannot see",
    "stretch_corr": "similarity fit's correlation with the stretch",
    "circuit_corr": "similarity fit's correlation with the circuit",
}
_MATCHED = Study(
    varied={"model.structure": "structure"},
    metrics=[
        *with_ends("r2_responses"),
        *(f"r2_responses_{name}" for name in _BASELINES),
        "r2_test",
        *_STRETCH,
        "stretch_r2",
    ],
    paired="r2_responses",
    judged_by="r2_responses",
    panels=[
        Panel(
            along="structure",
            values={"r2_responses": ""},
            baselines={f"r2_responses_{name}": title for name, title in _BASELINES.items()},
            limits=_R2_LIMITS,
            label="R² of held-out responses, with 95% interval",
        ),
        Panel(
            along="structure",
            values={"delta_r2_responses": ""},
            line=0,
            title="Minus the first structure",
            label="paired difference in R²",
        ),
        Panel(
            along="structure",
            values=_STRETCH,
            title="Stretch and rotation",
            label="share, or correlation",
        ),
    ],
)
_OF_VARIANTS = {
    "models": _MODELS,
    "validity": _VALIDITY,
    "recovery": _RECOVERY,
    "matched": _MATCHED,
}
STUDIES = ("post", *_OF_VARIANTS, "learning_curve")


def study_tables(name: str) -> list[str]:
    """The names of the tables that a study writes."""
    is_paired = name in _OF_VARIANTS and _OF_VARIANTS[name].paired
    return [name, f"{name}_paired"] if is_paired else [name]


def study_summary(name: str, variants: Sequence[Variant]) -> Summary:
    """Any named study but ``learning_curve``, which needs the data as well as the runs."""
    if name == "post":
        return _claims_summary(variants)
    study = _OF_VARIANTS[name]
    if study.paired:
        variants = [variant for variant in variants if study.paired in variant.runs[0].metrics]
        if not variants:
            raise InputError(
                f"The {name} study compares {study.paired}, and none of these runs has that "
                "score. Leave the model as the study sets it."
            )
    by_data: dict[str, list[Variant]] = {}
    for variant in variants:
        by_data.setdefault(variant.data_label(study.varied), []).append(variant)

    keys = ["data", *study.varied.values()]
    table = runs_table(variants, study.metrics, study.varied)
    printed: list[str | pd.DataFrame] = [table.set_index(keys).dropna(axis=1, how="all")]
    if (table["runs"] > 1).any():
        printed.append(
            "Values, and the ends of their intervals, are means over seeds. ± is the standard "
            "deviation over seeds."
        )
    tables = {name: table}
    if study.paired:
        pairs = _every_pair(by_data, study, study.paired)
        printed.append(f"Each one's {study.paired} minus each other's, with 95% intervals:")
        printed.append(pairs.set_index([*keys, "paired_with"]))
        table = table.merge(pairs.drop_duplicates(keys), "left", keys)
        tables = {name: table, f"{name}_paired": pairs}
    if not any(key.startswith("data.") for key in study.varied):
        warned = dict.fromkeys(caution for own in by_data.values() for caution in cautions(own))
        printed += [f"Warning: {caution}" for caution in warned]
    words = ""
    if study.judged_by:
        steps = rank_steps([run for variant in variants for run in variant.runs])
        words = conclusion(variants, steps, study.judged_by)
    return Summary(tables, split_plot(table, "data", study.panels), printed, words)


def _every_pair(by_data: Mapping[str, list[Variant]], study: Study, metric: str) -> pd.DataFrame:
    """Each variant against each earlier one on its data, averaged over the seeds they share."""
    ((key, column),) = study.varied.items()
    rows = []
    for data, variants in by_data.items():
        for earlier, later in combinations(variants, 2):
            row = {
                "data": data,
                column: later.runs[0].settings.get(key),
                "paired_with": earlier.runs[0].settings.get(key),
            }
            rows.append(row | paired_by_seed(later, earlier, metric).mean().to_dict())
    deltas = with_ends(f"delta_{metric}")
    table = pd.DataFrame(rows, columns=["data", column, "paired_with", *deltas])
    return table.astype(dict.fromkeys(deltas, float))


# The studies whose table has several rows for each run


def _claims_summary(variants: Sequence[Variant]) -> Summary:
    """The ``post`` study: each claim of the post in each run, beside its chance level."""
    metrics = [*with_ends("r2_test"), "r2_test_anchored", *(f"r2_{name}" for name in _BASELINES)]
    columns = ["name", "verdict", "measured", "criterion", "value", "chance", "reason"]
    all_claims, all_scores = [], []
    for variant in variants:
        for run in variant.runs:
            words = [variant.data_label(["model"]), run.settings["model"], *variant.seed_words(run)]
            name = " ".join(words)
            claims = run.result().tables.get("claims", pd.DataFrame()).reindex(columns=columns)
            claims.insert(0, "run", name)
            all_claims.append(claims.astype({"value": float, "chance": float}))
            scores = {metric: run.metrics.get(metric) for metric in metrics}
            all_scores.append({"run": name} | outcomes([run]) | scores)
    claims = pd.concat(all_claims, ignore_index=True).rename(columns={"name": "claim"})
    score_table = pd.DataFrame(all_scores)

    panel = Panel(
        along="claim",
        values={"value": "these data"},
        baselines={"chance": "chance (stimulus labels shuffled)"},
        remarks="verdict",
        label="the value that the claim's criterion tests",
    )
    printed: list[str | pd.DataFrame] = [
        "chance is the value's median over refits with shuffled stimulus labels.",
        claims.set_index(["run", "claim"])[["verdict", "value", "chance"]],
        score_table.set_index("run"),
    ]
    table = claims.merge(score_table, on="run")
    return Summary({"post": table}, split_plot(table, "run", [panel]), printed)


def learning_summary(curves: Mapping[str, Findings]) -> Summary:
    """The ``learning_curve`` study, from what ``learning_curve`` gave for each data set."""
    tables, printed = [], []
    for label, curve in curves.items():
        table = curve.tables["learning_curve"]
        absent = [outcome for outcome in OUTCOMES if not table[outcome].any()]
        printed.append(table.drop(columns=["kept", *absent]).set_index(["subsampled", "size"]))
        printed.append(f"{label}: {curve.texts['answer']}\n")
        tables.append(table.assign(data=label, **curve.texts))
    table = pd.concat(tables, ignore_index=True)

    shares = {outcome: outcome for outcome in OUTCOMES if table[outcome].any()}
    panels = [
        Panel(along="size", values=values, curves=True, label=label)
        for label, values in {
            "median held-out R²": {"r2_test": ""},
            "width of agreement's interval": {"agreement_width": ""},
            "share of subsamples": shares,
        }.items()
    ]
    titled = table.assign(title=table["data"] + ": " + table["subsampled"])
    return Summary({"learning_curve": table}, split_plot(titled, "title", panels), printed)
