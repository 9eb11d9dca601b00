"""The description at the top of a run's page in MLflow, which is written in Markdown."""

import re
from typing import Any

from connfit.harness.jobs import Job

DESCRIPTION_TAG = "mlflow.note.content"
_LONGEST_TEXT = 1500


def description(job: Job, record: dict[str, Any] | None = None) -> str:
    """The verdict, or the reason for a failure, and then the command that does the run again."""
    parts = []
    if job.error:
        parts.append(f"**{job.state.capitalize()}:** {_text(job.error)}")
    if record and record["simulated"]:
        parts.append("**Simulated data.**")
    if record and record.get("evidence"):
        parts.append(_text(record["evidence"]["sentence"]))
    if command := job.command or (record or {}).get("command"):
        fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", command))])
        parts.append(f"To run it again, from the same folder:\n\n{fence}\n{command}\n{fence}")
    return "\n\n".join(parts)


def _text(text: str) -> str:
    """One paragraph in which nothing, such as a file's name, is read as Markdown or HTML."""
    text = " ".join(text[:_LONGEST_TEXT].split())
    return re.sub(r"[\\`*_\[\]<>&#|~]", lambda found: f"&#{ord(found[0])};", text)
