"""A run's report: one HTML file that needs nothing beside it, and the files of its figures."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from connfit._version import __version__
from connfit.config import FORMATS, ReportOptions
from connfit.report import blocks, figures, terms, verdict
from connfit.report.blocks import Block
from connfit.report.contents import PLOTS, SECTIONS
from connfit.result import Record

# The page opens with the first of these that applies.
_OPENING_FIGURES = ("agreement", "similarities", "scores")
# The page's images stay legible and light, whatever the dpi of the files.
_PAGE_DPI = (110, 200)
_PIXELS_PER_INCH = 102


def write_report(result: Record, folder: Path, options: ReportOptions) -> None:
    pictures = {}
    if options.figures:
        (folder / "figures").mkdir(exist_ok=True)
        for name in figures.names(result):
            pictures[name] = _picture(result, name, options, folder / "figures")
    (folder / "report.html").write_text(_html(result, pictures, whole=True), encoding="utf-8")


def file_names() -> list[str]:
    """Every path that a report may write in a run's folder."""
    return ["report.html", *(f"figures/{name}.{form}" for name in PLOTS for form in FORMATS)]


def for_notebook(result: Record) -> str:
    """The verdict and its figure, with the sections folded and their figures only named."""
    names = figures.names(result)
    pictures = {x: blocks.aside(f"{PLOTS[x].title}: result.figure({x!r})") for x in names}
    first = next(name for name in _OPENING_FIGURES if name in names)
    return _html(result, pictures | {first: _picture(result, first, ReportOptions())}, whole=False)


def _picture(
    result: Record, name: str, options: ReportOptions, folder: Path | None = None
) -> Block:
    # Matplotlib is slow to import, and a sweep may want no figures.
    from connfit.report.drawing import rendered

    figure, caption = figures.draw_with_caption(result, name)
    dpi = min(max(options.dpi, _PAGE_DPI[0]), _PAGE_DPI[1])
    png = rendered(figure, "png", dpi)
    if folder is not None:
        for form in options.formats:
            same = (form, options.dpi) == ("png", dpi)
            content = png if same else rendered(figure, form, options.dpi)
            (folder / f"{name}.{form}").write_bytes(content)
    width, height = (round(inches * _PIXELS_PER_INCH) for inches in figure.get_size_inches())
    image = {"title": PLOTS[name].title, "png": base64.b64encode(png).decode()}
    return Block("figure", caption, id=name, image=image | {"width": width, "height": height})


def _html(result: Record, pictures: Mapping[str, Block], whole: bool) -> str:
    first = next((name for name in _OPENING_FIGURES if name in pictures), "")
    later = {name: picture for name, picture in pictures.items() if name != first}
    built = [
        Block("section", section.title, id=id, items=list(section.build(result)))
        for id, section in sorted(SECTIONS.items(), key=lambda item: item[1].place)
    ]
    sections = list(_fill_in(built, later))
    return _template().render(
        whole=whole,
        result=result,
        version=__version__,
        links={section.id: SECTIONS[section.id].link for section in sections},
        opening=list(_fill_in(verdict.opening(result), {})),
        first=[pictures[first]] if first else [],
        sections=sections,
    )


def _fill_in(parts: Iterable[Block], pictures: Mapping[str, Block]) -> Iterator[Block]:
    """The blocks with figures in their places and symbols defined, and without the empty ones."""
    for block in parts:
        if block.kind == "figure":
            yield from [pictures[block.id]] if block.id in pictures else []
        elif block.kind in ("section", "fold"):
            if inside := list(_fill_in(block.items, pictures)):
                symbols = terms.used_in(" ".join(_words(inside)))
                yield replace(block, items=[*inside, blocks.terms(symbols)] if symbols else inside)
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
