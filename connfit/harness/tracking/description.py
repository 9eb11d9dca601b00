"""The description at the top of a run's page in MLflow, which is written in Markdown."""

import re

from connfit.storage.runs import Run

DESCRIPTION_TAG = "mlflow.note.content"
_LONGEST_TEXT = 1500
_LINE = 70


def description(command: str | None, run: Run | None = None) -> str:
    """The verdict, if there is one yet, and then the command that does the run again."""
    parts = []
    if run and run.simulated:
        parts.append("**Simulated data.**")
    if run and run.outcome:
        parts.append(f"**{_plain(run.outcome)}.** {_plain(run.record['evidence']['sentence'])}")
    if command:
        fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", command))])
        block = f"{fence}\n{_continued(command)}\n{fence}"
        parts.append(f"To run it again, from the same folder:\n\n{block}")
    return "\n\n".join(parts)


def with_reason(status: str, reason: str, text: str) -> str:
    """A description that opens with why its run has no result."""
    return f"**{status.capitalize()}:** {_plain(reason)}\n\n{text}"


def _plain(text: str) -> str:
    """One paragraph in which nothing, such as a file's name, is read as Markdown or HTML."""
    text = " ".join(text[:_LONGEST_TEXT].split())
    return re.sub(r"[\\`*_\[\]<>&#|~]", lambda found: f"&#{ord(found[0])};", text)


def _continued(command: str) -> str:
    """The same shell command in short lines, since MLflow widens its page to the longest."""
    lines, quote = [""], ""
    for word in re.findall(rf"[^ ]{{1,{_LINE}}} ?| ", command):
        if len(lines[-1] + word) > _LINE + 1:
            # A shell continues a line only outside quotes, so they are closed and opened again.
            lines[-1] += quote
            lines.append(quote)
        lines[-1] += word
        for mark in re.findall("['\"]", word):
            quote = "" if mark == quote else quote or mark
    return "\\\n".join(lines)
