"""A run's report: one HTML file that needs nothing beside it, and the files of its figures."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template

from connfit._version import __version__
from connfit.analysis.result import Findings
from connfit.report import answer, blocks, circuit_sections, claim_sections, figures, terms
from connfit.report import score_sections as scores
from connfit.report.blocks import Block
from connfit.report.options import ReportOptions

# Each section's anchor, its link at the top, its title, and its contents. One without any is left
# out.
_SECTIONS = (
    ("grounds", "", "What the verdict rests on", answer.grounds),
    ("gains", "Gains", "Which channels are turned up or down?", circuit_sections.gains),
    ("modes", "Modes", "Which patterns are amplified or suppressed?", circuit_sections.modes),
    ("weights", "Weights", "Which channel acts on which?", circuit_sections.lateral),
    ("prediction", "Prediction", "How well does it predict?", scores.prediction),
    ("animals", "Animals", "Across animals", scores.animals),
    ("claims", "Claims", "The post's claims, on these data", claim_sections.claims),
    ("checks", "Checks", "Technical checks", claim_sections.checks),
    ("rerun", "Rerun", "How to rerun it", claim_sections.rerun),
)
_FIRST_FIGURE = "scores"
# The page's images stay legible and light, whatever the dpi of the files.
_PAGE_DPI = (110, 200)
_PIXELS_PER_INCH = 108


def write_report(result: Findings, folder: Path, options: ReportOptions) -> None:
    pictures = {}
    if options.figures:
        (folder / "figures").mkdir(exist_ok=True)
        for name in figures.names(result):
            pictures[name] = _picture(result, name, options, folder / "figures")
    (folder / "report.html").write_text(_html(result, pictures, whole=True), encoding="utf-8")


def file_names() -> list[str]:
    drawn = (f"figures/{x}.{form}" for x in figures.DRAWINGS for form in ("png", "svg", "pdf"))
    return ["report.html", *drawn]


def for_notebook(result: Findings) -> str:
    """The answer and its figure, with the other sections folded and their figures only named."""
    pictures = {
        name: blocks.aside(f"{figures.DRAWINGS[name].title}: result.figure({name!r})")
        for name in figures.names(result)
    }
    pictures[_FIRST_FIGURE] = _picture(result, _FIRST_FIGURE, ReportOptions())
    return _html(result, pictures, whole=False)


def _picture(
    result: Findings, name: str, options: ReportOptions, folder: Path | None = None
) -> Block:
    # Matplotlib is slow to import, and a sweep may want no figures.
    from connfit.report.drawing import rendered

    figure, caption = figures.captioned(result, name)
    dpi = min(max(options.dpi, _PAGE_DPI[0]), _PAGE_DPI[1])
    png = rendered(figure, "png", dpi)
    if folder is not None:
        for form in options.formats:
            same = (form, options.dpi) == ("png", dpi)
            content = png if same else rendered(figure, form, options.dpi)
            (folder / f"{name}.{form}").write_bytes(content)
    image = {
        "title": figures.DRAWINGS[name].title,
        "png": base64.b64encode(png).decode(),
        "width": round(figure.get_figwidth() * _PIXELS_PER_INCH),
    }
    return Block("figure", caption, "wide" * (name != _FIRST_FIGURE), name, image=image)


def _html(result: Findings, pictures: Mapping[str, Block], whole: bool) -> str:
    built = [blocks.section(id, title, build(result)) for id, _, title, build in _SECTIONS]
    sections = list(_filled(built, pictures))
    present = {section.id for section in sections}
    links = {id: link for id, link, *_ in _SECTIONS if link and id in present}
    return _template().render(
        whole=whole,
        css=_source("report.css"),
        result=result,
        version=__version__,
        links=links,
        answer=list(answer.answer(result)),
        first=list(_filled([blocks.figure(_FIRST_FIGURE)], pictures)),
        sections=sections,
        drawn=bool(pictures),
    )


def _filled(parts: Sequence[Block], pictures: Mapping[str, Block]) -> Iterator[Block]:
    """The blocks with figures in their places and symbols defined, and without the empty ones."""
    for block in parts:
        if block.kind == "figure":
            yield from [pictures[block.id]] if block.id in pictures else []
        elif block.kind in ("section", "fold"):
            if inside := list(_filled(block.items, pictures)):
                symbols = terms.used_in(" ".join(_words(inside)))
                yield replace(block, items=inside + [blocks.terms(symbols)] * bool(symbols))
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
def _source(name: str) -> str:
    return (files("connfit.report") / name).read_text("utf-8")


@cache
def _template() -> Template:
    """It only lays blocks out, and so stays small: compiling it is part of every run's time."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string(_source("report.html"))
