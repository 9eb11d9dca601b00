"""Describe a file of any format, or a pair of them, and try the likely ways to read it."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from connfit.data.dataset import LAYERS, Dataset
from connfit.data.names import listed
from connfit.errors import InputError
from connfit.io.containers import CONTAINERS
from connfit.io.guessing.arrays import survey_arrays
from connfit.io.guessing.reading import EXAMPLE_WINDOW, ROWS_AS_STIMULI, Reading, try_out
from connfit.io.guessing.tables import describe, survey_table
from connfit.io.opening import expanded, opened
from connfit.io.options import Doubt, Options
from connfit.io.pairing import load_files
from connfit.io.recordings.nwb import is_nwb, session

_ORDERS = (["stimulus", "channel"], ["channel", "stimulus"])


def survey(
    path: Path, given: dict[str, Any], kind: str | None = None
) -> tuple[list[str], list[Reading]]:
    """Lines that describe a file, or the first of a pattern, and its readings, each tried."""
    options, first = Options.of("", given), expanded(path)[0]
    with opened(first):
        if is_nwb(first):
            lines, readings = _survey_nwb(first, options)
        elif first.suffix.lower() in CONTAINERS:
            lines, readings = survey_arrays(first, options)
        else:
            lines, readings = survey_table(first, options)
    for reading in readings:
        reading.kind = kind or reading.kind
        if reading.layers and "where" in given:
            reading.layers = [f"{where};{given['where']}" for where in reading.layers]
        try_out(path, reading, given)
    return lines, readings


def _survey_nwb(path: Path, options: Options) -> tuple[list[str], list[Reading]]:
    lines, readings = [], []
    with session(path) as file:
        for name in file.tables:
            found = describe(file.events(replace(options, onsets=name)))
            lines += [f"{name}: {found[0]}", *found[1:]]
        window = [0.0, 1.0]
        with suppress(InputError):
            events = file.events(options)
            start, stop = (
                events.values(events.place(x, x), "") for x in ("start_time", "stop_time")
            )
            window[1] = float(f"{np.nan_to_num(np.median(stop - start)):.3g}") or 1.0
        for name in [options.variable] if options.variable else file.populations()[:6]:
            try:
                recording = file.recording(replace(options, variable=name))
            except InputError as error:
                readings.append(Reading({}, doubt=str(error)))
                continue
            clock, channels = recording.clock, recording.channels
            what = f"{clock.count:,} samples at {clock.rate:.4g} Hz" if clock else "spike times"
            lines += [
                f"{name}: {what}, for {len(channels.cells)} channels",
                *describe(channels)[1:],
            ]
            reading = Reading({"variable": name, "window": window})
            if not options.window:
                reading.caveats.append(EXAMPLE_WINDOW)
            if "iscell" in channels.header and not options.where:
                reading.options["where"] = "iscell=1"
                reading.caveats.append("This keeps the ROIs that iscell marks as cells.")
            if (
                "location" in channels.header
                and len(set(places := channels.texts(channels.place("location", "where")))) > 1
            ):
                reading.caveats.append(
                    f"The channels lie in {listed(dict.fromkeys(places))}. To take one place for "
                    f"a layer, add where=location={places[0]}."
                )
            readings.append(reading)
    return lines, readings


@dataclass
class Pair:
    """The keywords of ``load_files`` for two files, and the data set they give or why they fail."""

    settings: dict[str, Any]
    data: Dataset | None = None
    doubt: str = ""
    caveats: list[str] = field(default_factory=list)


def paired(paths: list[Path], readings: list[Reading], settings: dict[str, Any]) -> Pair:
    """Try two readings together. If they fail, turn the files whose orientation was a guess."""
    settings = dict(zip(LAYERS, map(str, paths), strict=True)) | settings
    for side, reading in zip(LAYERS, readings, strict=True):
        if reading.kind != "responses":
            settings[f"{side}_kind"] = reading.kind
    caveats = [caveat for reading in readings for caveat in reading.caveats]

    def attempt(axes: tuple[Any, ...]) -> Pair:
        options = {
            f"{side}_options": reading.options | ({"axes": order} if order else {})
            for side, reading, order in zip(LAYERS, readings, axes, strict=True)
        }
        return _loaded(Pair(settings | options, caveats=list(dict.fromkeys(caveats))))

    plain = attempt((None, None))
    choices = [[None] if x.found and x.found[0].oriented else _ORDERS for x in readings]
    if plain.data or choices == [[None], [None]]:
        return plain
    turned = [pair for pair in map(attempt, product(*choices)) if pair.data]
    if len(turned) != 1:
        return plain
    turned[0].caveats = [x for x in turned[0].caveats if x != ROWS_AS_STIMULI]
    turned[0].caveats.append("These axes are the only ones with which the two files match.")
    return turned[0]


def _loaded(pair: Pair) -> Pair:
    """Where there are gaps and the user has chosen no policy, take the one that keeps the most."""
    try:
        pair.data = load_files(**pair.settings)
    except InputError as error:
        pair.doubt = str(error)
        if isinstance(error, Doubt) and "missing" in error.remedy.keys() - pair.settings.keys():
            caveats = [*pair.caveats, f"{error.finding} This drops the fewest values."]
            other = _loaded(Pair(pair.settings | error.remedy, caveats=caveats))
            if other.data and len(other.data.stimuli) > 2:
                return other
    return pair
