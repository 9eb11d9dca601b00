"""The run's record: its notes, methods and files, every number, and how to repeat it."""

from collections.abc import Iterator

import yaml

from connfit.report.blocks import Block, bullets, figures, fold, heading, numbers, table, text
from connfit.report.contents import section
from connfit.result import Record

_FIT_ROWS = {
    "lam": "λ, for the preprocessed data",
    "lam_relative": "λ in the input's own units",
    "r2_train": "R² on the training data, which is optimistic",
    "loss": "The loss that the fit minimised",
    "dual_gap": "The most by which that loss can exceed the optimum, as a share",
    "n_iter": "The solver's steps",
}
_MOST_NAMES, _MOST_COLUMNS = 5000, 9


@section(40, "Notes", "Notes on the data and the limits met")
def notes(result: Record) -> Iterator[Block]:
    yield bullets(result.notes)


@section(110, "Methods", "Methods, for a paper")
def methods(result: Record) -> Iterator[Block]:
    yield from map(text, result.methods.split("\n\n"))
    if result.command:
        yield heading("The command that repeats this run")
        yield Block("code", result.command, id="command")


@section(120, "Files", "The tables, as CSV files")
def files(result: Record) -> Iterator[Block]:
    tables = dict(sorted(result.findings.tables.items()))
    yield text("A run's folder has these files. In Python, they are in result.tables.")
    heads = ([*map(str, rows.columns[: _MOST_COLUMNS + 1])] for rows in tables.values())
    columns = {
        "File": [f"{name}.csv" for name in tables],
        "Rows": [f"{len(rows):,}" for rows in tables.values()],
        "Columns": [", ".join(x if len(x) <= _MOST_COLUMNS else [*x[:3], "…"]) for x in heads],
    }
    yield table(columns, "prose")


@section(130, "Checks", "Technical checks")
def checks(result: Record) -> Iterator[Block]:
    m = dict(sorted(result.metrics.items()))
    own = [name for name in m if name.startswith("fit_") and name != "fit_seconds"]
    rows = {label: m[name] for name, label in _FIT_ROWS.items() if name in m}
    rows |= {f"The model's {name.removeprefix('fit_')}": m[name] for name in own}
    fit = table({"The final fit, to all the data": rows, "Value": numbers(rows.values(), ".3g")})
    yield fold("The fit and its parameters", [fit, *figures("lambda_curve")])
    yield fold("Every name in full", _names(result))
    yield fold("Every metric", [table({"Metric": m, "Value": numbers(m.values(), ".6g")})])
    config = yaml.safe_dump(result.config, allow_unicode=True, sort_keys=False)
    yield fold("Settings", [Block("code", config)])


def _names(result: Record) -> Iterator[Block]:
    for title, names in (
        ("Stimuli", result.arrays["stimulus_labels"].tolist()),
        ("Input channels", result.arrays["channels"].tolist()),
        ("Output channels", result.arrays["output_channels"].tolist()),
    ):
        if names:
            yield heading(title)
            listing = "\n".join(f"#{i} {x}" for i, x in enumerate(names[:_MOST_NAMES], 1))
            more = "\nThe CSV files have the rest." if len(names) > _MOST_NAMES else ""
            yield Block("code", listing + more)
