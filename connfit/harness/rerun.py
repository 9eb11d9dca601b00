"""The shell command that does one job again, from the same working directory."""

import os
import shlex
from collections.abc import Iterable
from typing import Any

from omegaconf import DictConfig, OmegaConf

from connfit.harness.overrides import plainly
from connfit.harness.passwords import without_passwords
from connfit.harness.provenance import foreign_packages


def public(overrides: Iterable[str]) -> list[str]:
    """Overrides without the store's address, and with no password in the others."""
    return [
        without_passwords(text)
        for text in overrides
        if text.partition("=")[0].lstrip("+") != "tracking.uri"
    ]


def public_overrides(hydra: Any) -> list[str]:
    """A job's overrides, unresolved, since ``${oc.env:NAME}`` may stand for a secret."""
    typed: Any = OmegaConf.to_container(hydra.overrides, resolve=False)
    return public(typed["task"])


def rerun_command(cfg: DictConfig, hydra: Any) -> str:
    """A single run with the job's settings, whether the job was one itself or part of a sweep."""
    words = ["connfit"]
    for source in hydra.runtime.config_sources:
        if source.provider == "command-line":
            words += ["-cd", _near(source.path, hydra.runtime.cwd)]
        elif source.provider == "main" and source.path != "connfit.conf":
            words += ["-cp", f"{source.schema}://{source.path}".removeprefix("file://")]
    if hydra.job.config_name != "config":
        words += ["-cn", hydra.job.config_name]
    words += [plainly(text) for text in public_overrides(hydra)]
    words += [text for text in hydra.overrides.hydra if text.startswith("hydra.searchpath=")]
    # A study's config asks for a sweep by itself.
    if hydra.mode.name == "MULTIRUN" and (
        hydra.sweeper.get("params") or "hydra.mode=MULTIRUN" not in hydra.overrides.hydra
    ):
        words.append("hydra.mode=RUN")
    command = shlex.join(words)
    if (path := os.environ.get("PYTHONPATH")) and foreign_packages(OmegaConf.to_container(cfg)):
        entries = (_near(entry, hydra.runtime.cwd) for entry in path.split(os.pathsep))
        return f"PYTHONPATH={shlex.quote(os.pathsep.join(entries))} {command}"
    return command


def _near(path: str, cwd: str) -> str:
    """A path inside the working directory is given from there, so that the project can move."""
    relative = os.path.relpath(os.path.join(cwd, path), cwd)
    return path if relative.startswith("..") else relative
