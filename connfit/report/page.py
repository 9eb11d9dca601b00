"""A run's report: one HTML file that needs nothing beside it, and the files of its figures.

The topics supply most sections. Those on the run itself are here: notes, methods, files, checks.
"""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from connfit._version import __version__
from connfit.config import FORMATS, ReportOptions
from connfit.report import contents, figures, summary, wording
from connfit.report.contents import (
    PLOTS,
    SECTIONS,
    Block,
    Facts,
    code,
    fold,
    heading,
    section,
    table,
    text,
)
from connfit.report.wording import numbers
from connfit.result import Record

# The page opens with the first of these that applies.
_OPENING_FIGURES = ("agreement", "scores")
_PIXELS_PER_INCH = 102
_MOST_NAMES, _MOST_COLUMNS = 5000, 9
_FIT_METRICS = {
    "lam": "λ, for the preprocessed data",
    "lam_relative": "λ relative to the size of the input",
    "r2_train": "R² on the training data, which is optimistic",
    "loss": "The loss that the fit minimised",
    "dual_gap": "The most by which that loss can exceed the optimum, as a share",
    "n_iter": "The solver's steps",
}


def write_report(result: Record, folder: Path, options: ReportOptions) -> None:
    """Write ``report.html`` into a folder and, unless the options turn them off, ``figures/``."""
    facts, pictures = Facts.of(result), {}
    if options.figures:
        (folder / "figures").mkdir(exist_ok=True)
        for name in figures.names(result):
            picture = figures.picture(facts, name, options)
            pictures[name] = _figure_block(name, picture)
            for form, content in picture.files.items():
                (folder / "figures" / f"{name}.{form}").write_bytes(content)
    (folder / "report.html").write_text(_html(result, pictures, whole=True), encoding="utf-8")


def file_names() -> list[str]:
    """Every path that a report may write in a run's folder."""
    return ["report.html", *(f"figures/{name}.{form}" for name in PLOTS for form in FORMATS)]


def for_notebook(result: Record) -> str:
    """The answers and one figure, with the sections folded and their figures only named."""
    names = figures.names(result)
    pictures = {
        name: contents.aside(f"{PLOTS[name].title}: result.figure({name!r})") for name in names
    }
    first = next(name for name in _OPENING_FIGURES if name in names)
    picture = figures.picture(Facts.of(result), first, ReportOptions())
    pictures[first] = _figure_block(first, picture)
    return _html(result, pictures, whole=False)


def _figure_block(name: str, picture: figures.Picture) -> Block:
    width, height = picture.inches
    image = {
        "title": PLOTS[name].title,
        "png": base64.b64encode(picture.png).decode(),
        "width": round(width * _PIXELS_PER_INCH),
        "height": round(height * _PIXELS_PER_INCH),
    }
    return Block("figure", picture.caption, id=name, image=image)


def _html(result: Record, pictures: Mapping[str, Block], whole: bool) -> str:
    """``whole`` asks for a page of its own, and not a part of a notebook."""
    facts = Facts.of(result)
    first = next((name for name in _OPENING_FIGURES if name in pictures), None)
    later = {name: picture for name, picture in pictures.items() if name != first}
    in_order = sorted(SECTIONS, key=lambda id: SECTIONS[id].place)
    outlines = [
        Block("section", SECTIONS[id].title, id=id, items=list(SECTIONS[id].build(facts)))
        for id in in_order
    ]
    sections = list(_fill_in(outlines, later))
    return _template().render(
        whole=whole,
        name=result.name,
        facts=facts,
        answers=summary.answers(facts),
        warnings=summary.others(facts.warnings),
        outcomes={
            "verdict": wording.outcome_of(facts),
            "within": facts.texts.get("outcome_within"),
        },
        first=[pictures[first]] if first else [],
        links={block.id: SECTIONS[block.id].link for block in sections},
        sections=sections,
        version=__version__,
    )


def _fill_in(blocks: Iterable[Block], pictures: Mapping[str, Block]) -> Iterator[Block]:
    """The blocks with figures in their places and symbols defined, and without the empty ones."""
    for block in blocks:
        if block.kind == "figure":
            if block.id in pictures:
                yield pictures[block.id]
        elif block.kind in ("section", "fold"):
            inside = list(_fill_in(block.items, pictures))
            # The methods are copied into a paper, and define their own symbols.
            if block.id != "methods" and (symbols := wording.symbols_in(" ".join(_words(inside)))):
                inside.append(contents.terms(symbols))
            if inside:
                yield replace(block, items=inside)
        elif block.text or block.items:
            yield block


def _words(part: object) -> Iterator[str]:
    """All the text in some blocks. A fold defines its own symbols, and code has none."""
    if isinstance(part, str):
        yield part
    elif isinstance(part, Block):
        if part.kind not in ("fold", "code"):
            yield from _words([part.text, part.columns, part.items])
    elif isinstance(part, Sequence):
        for item in part:
            yield from _words(item)


@cache
def _template() -> Template:
    """It only lays blocks out, and so stays small: compiling it is part of every run's time."""
    loader = FileSystemLoader(Path(__file__).parent)
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return jinja.get_template("report.html")


@section(5, "Notes", "Notes on the data and the run")
def notes(facts: Facts) -> Iterator[Block]:
    yield contents.bullets(summary.others(facts.notes))


@section(110, "Methods", "Methods, for a paper")
def methods(facts: Facts) -> Iterator[Block]:
    missing = "This run was stored without a methods paragraph. Run it again to get one."
    for paragraph in facts.texts.get("methods", missing).split("\n\n"):
        yield text(paragraph)


@section(120, "Files", "The run's command and files")
def files(facts: Facts) -> Iterator[Block]:
    if facts.command:
        yield text("This command repeats the run.")
        yield code(facts.command, id="command")
    yield text("The run's folder has these tables. In Python, they are in result.tables.")
    tables = dict(sorted(facts.tables.items()))
    columns = {
        "File": [f"{name}.csv" for name in tables],
        "Rows": [f"{len(rows):,}" for rows in tables.values()],
        "Columns": [_column_names(list(rows.columns)) for rows in tables.values()],
    }
    yield table(columns, prose=True)


def _column_names(columns: list[object]) -> str:
    if len(columns) > _MOST_COLUMNS:
        columns = [*columns[:3], "…"]
    return ", ".join(map(str, columns))


@section(130, "Checks", "Technical checks")
def checks(facts: Facts) -> Iterator[Block]:
    metrics = dict(sorted(facts.metrics.items()))
    yield fold(
        "The fit and its parameters", [_fit_table(metrics), *contents.figures("lambda_curve")]
    )
    yield fold("Every name in full", _every_name(facts))
    every_metric = table({"Metric": metrics, "Value": numbers(metrics.values(), ".6g")})
    yield fold("Every metric", [every_metric])
    settings = yaml.safe_dump(facts.config, allow_unicode=True, sort_keys=False)
    yield fold("Settings", [code(settings)])


def _fit_table(metrics: Mapping[str, float]) -> Block:
    rows = {label: metrics[name] for name, label in _FIT_METRICS.items() if name in metrics}
    for name, value in metrics.items():
        if name.startswith("fit_") and name != "fit_seconds":
            rows[f"The model's {name.removeprefix('fit_')}"] = value
    return table({"The final fit, to all the data": rows, "Value": numbers(rows.values(), ".3g")})


def _every_name(facts: Facts) -> Iterator[Block]:
    lists = {
        "Stimuli": facts.stimuli,
        "Input channels": facts.channels,
        "Output channels": facts.output_channels,
    }
    for title, names in lists.items():
        lines = [f"#{place} {name}" for place, name in enumerate(names[:_MOST_NAMES], 1)]
        if len(names) > _MOST_NAMES:
            lines.append("The CSV files have the rest.")
        if lines:
            yield heading(title)
            yield code("\n".join(lines))
