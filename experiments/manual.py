"""Run the manual's examples, and put what they print and draw into its pages.

Usage: python -m experiments.manual [PAGE ...]

In a page, the line ``<!-- printed -->`` and a ``text`` block stand for the output of the example
before them. The tests run the same examples, and fail if a page is out of date.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from connfit import load_run

ROOT = Path(__file__).resolve().parents[1]
IMAGES = ROOT / "docs" / "images"
FIGURES = ("similarities", "agreement", "tested_modes", "scores")

# A block may follow a line that names its file, or one that marks it as printed output.
BLOCK = re.compile(
    r"(?:^`(?P<file>\S+)`:\n\n|^(?P<printed><!-- printed -->)\n)?"
    r"^```(?P<language>sh|python|yaml|text)\n(?P<text>.*?)^```",
    re.DOTALL | re.MULTILINE,
)
_BETWEEN_BLOCKS = "--- the next block ---"
_PRINT = {"sh": "echo '{}'\n", "python": "print('{}', flush=True)\n"}
_TIME = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d(_\d+)?")
_WIDTH = 100

# Runs a script of the language ``sh`` or ``python`` in a folder, and returns all that it printed.
Runner = Callable[[str, str, Path], str]


class Example(NamedTuple):
    language: str
    text: str


def is_example(block: re.Match[str]) -> bool:
    """Whether a block is run. Those that install or test connfit are not."""
    is_code = block["language"] in _PRINT and not block["file"]
    return is_code and not block["text"].startswith("make")


def run_examples(page: str, folder: Path, run: Runner) -> list[str]:
    """Save a page's files in the folder, run its examples there, and give what each printed.

    Neighbouring examples in one language share a process.
    """
    examples = []
    for block in BLOCK.finditer(page):
        if block["file"]:
            path = folder / block["file"]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block["text"], encoding="utf-8")
        elif is_example(block):
            examples.append(Example(block["language"], block["text"]))
    outputs = []
    for language, neighbours in groupby(examples, key=lambda example: example.language):
        separator = _PRINT[language].format(_BETWEEN_BLOCKS)
        script = separator.join(example.text for example in neighbours)
        outputs += run(language, script, folder).split(_BETWEEN_BLOCKS + "\n")
    return outputs


def with_outputs(page: str, outputs: list[str]) -> str:
    """The page, with each block of printed output replaced by that of the example before it."""
    remaining, latest = iter(outputs), ""

    def replacement(block: re.Match[str]) -> str:
        nonlocal latest
        if is_example(block):
            latest = next(remaining)
        if not block["printed"]:
            return block[0]
        return f"{block['printed']}\n```text\n{_as_shown(latest)}\n```"

    return BLOCK.sub(replacement, page)


def _as_shown(output: str) -> str:
    """Output that fits the page, and does not depend on when it was made."""
    lines = []
    for line in _TIME.sub("DATE_TIME", output).strip("\n").splitlines():
        # A line of a run's summary has a label, and goes on under its text.
        indent = " " * 15 if line.startswith("  ") else ""
        lines += textwrap.wrap(line, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)
        if not line.strip():
            lines.append("")
    return "\n".join(lines)


def _run_in_process(language: str, script: str, folder: Path) -> str:
    command = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.check_output(
        [*command, script],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stderr=subprocess.STDOUT,
        text=True,
    )


def _save_pictures_of_the_tutorial(folder: Path) -> None:
    (run,) = (folder / "outputs" / "runs").iterdir()
    result = load_run(run)
    for name in FIGURES:
        result.figure(name).savefig(IMAGES / f"tutorial_{name}.png", dpi=100)
    shutil.copyfile(folder / "figure.png", IMAGES / "tutorial_figure.png")


def main(names: list[str]) -> None:
    for path in sorted((ROOT / "docs").glob("*.md")):
        page = path.read_text("utf-8")
        if "<!-- printed -->" not in page or (names and path.stem not in names):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            outputs = run_examples(page, Path(scratch), _run_in_process)
            path.write_text(with_outputs(page, outputs), encoding="utf-8")
            if path.stem == "tutorial":
                _save_pictures_of_the_tutorial(Path(scratch))


if __name__ == "__main__":
    main(sys.argv[1:])
