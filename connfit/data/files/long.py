"""A long table: one value on each row, beside its stimulus, channel and perhaps trial."""

import numpy as np
import pandas as pd

from connfit.data.files.layer import Layer
from connfit.data.files.names import listed
from connfit.data.files.options import check_size
from connfit.data.files.table import Table
from connfit.data.files.trials import first_clash, occurrences, trial_numbers
from connfit.errors import InputError


def read_long(table: Table) -> Layer:
    options, prefix = table.options, table.options.prefix
    options.refuse(("axes", "keep"), "a long table")
    if not (options.stimulus and options.channel):
        raise InputError(
            f"A long table needs {prefix}stimulus and {prefix}channel beside {prefix}value. The "
            f"columns of {table.source} are: {listed(table.header, 12)}."
        )
    roles = {role: table.positions(role) for role in ("stimulus", "channel", "trial", "value")}
    if options.ignore:
        named = (table.labels(roles["stimulus"]), table.labels(roles["channel"], numeric=False))
        table.keep_rows(~np.isin(named, options.ignore).any(axis=0))
    values = table.values(
        roles["value"][0], "Correct it, or leave the cell empty if it is missing."
    )
    stimulus_labels = table.labels(roles["stimulus"])
    channel_labels = table.labels(roles["channel"], numeric=False)
    (rows, stimuli), (columns, channels) = (
        pd.factorize(stimulus_labels),
        pd.factorize(channel_labels),
    )
    trials = np.zeros_like(rows)
    if options.trial:
        trials = trial_numbers(table.labels(roles["trial"]), rows)
    elif options.repeats:
        trials = occurrences(rows * len(channels) + columns)
    if len(clash := first_clash(trials, rows, columns)):
        others = [
            i for i in range(len(table.header)) if not any(i in used for used in roles.values())
        ]
        differing = table.varying(clash, others)
        remedy = (
            f"They differ in {listed(differing)}: name such a column as {prefix}trial, choose one "
            f"of its values with {prefix}where, or add it to the list in {prefix}stimulus or "
            f"{prefix}channel."
            if differing
            else f"Remove the duplicates or, if they are trials, set {prefix}repeats=true."
        )
        raise InputError(
            f"{table.source}, lines {table.lines[clash[0]]} and {table.lines[clash[1]]} both give "
            f"stimulus {stimulus_labels[clash[0]]!r} in channel {channel_labels[clash[0]]!r}. "
            f"{remedy}"
        )
    shape = (int(trials.max()) + 1, len(stimuli), len(channels))
    check_size(f"{table.source}, as trials × stimuli × channels,", np.prod(shape, dtype=float))
    cube = np.full(shape, np.nan)
    cube[trials, rows, columns] = values
    by_channel = table.groups("channel_group", channel_labels)
    return Layer(
        table.source,
        cube,
        list(stimuli),
        list(channels),
        stimulus_groups=table.groups("group", stimulus_labels),
        channel_groups=None if by_channel is None else [by_channel[name] for name in channels],
        notes=table.notes,
    )
