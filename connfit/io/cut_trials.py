"""Tables that are already cut into trials: a row for each spike, or a trace in each row.

Their times count from the onset of each trial, so they need no table of onsets. Columns name the
stimulus, the channel and the trial of each row.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from connfit._arrays import Array, Index
from connfit.data.names import is_plain, listed, lookalikes, natural, suggests, words
from connfit.errors import InputError
from connfit.io.assembly import FileLayer, Labels, assembled
from connfit.io.checks import condition_among_trials, question_of_conditions
from connfit.io.curation import drop_rejected, verdict_columns
from connfit.io.guess_tables import response_columns
from connfit.io.onsets import names_sessions
from connfit.io.options import check_size
from connfit.io.pauses import without_blank_trials
from connfit.io.sampling import heading_times, in_time_order
from connfit.io.spikes import trial_spike_responses, unrecorded_trials
from connfit.io.table import Table
from connfit.io.tables import ROLES, Roles, leave_out, read_labels, responses


def is_cut(table: Table) -> bool:
    """Whether the options describe one of these layouts, and not one with a column of values."""
    options = table.options
    if not (options.window and options.stimulus and options.channel) or options.value:
        return False
    roles = _roles(table)
    if any(place < 0 for place in _places(roles)):
        return False
    return not (roles["time"] and _holds_samples(table, roles))


def read_cut_trials(table: Table) -> FileLayer:
    """The responses as trials × stimuli × channels."""
    roles = _roles(table)
    filters = table.select(table.options.conditions())
    ignored = leave_out(table, roles)
    verdicts = verdict_columns(table, _places(roles))
    drop_rejected(table, _places(roles))
    if roles["time"]:
        layer = _from_spikes(table, roles)
    else:
        layer = _from_traces(table, roles, [*filters, *verdicts])
    layer.notes = table.notes + layer.notes
    layer.ignored = ignored
    return layer


def _roles(table: Table) -> Roles:
    """The options' labels. By default the time and the trial are in the only columns headed so."""
    roles = {role: table.places(role) for role in ROLES}
    for role in ("time", "trial"):
        headed = [
            i
            for i, name in enumerate(table.header)
            if _is_heading_of(role, name)
            and i not in _places(roles)
            and name not in table.options.ignore
        ]
        if not roles[role] and len(headed) == 1:
            roles[role] = headed
    return roles


def _is_heading_of(role: str, heading: str) -> bool:
    """Whether a heading is like spike_time or trial_id, and unlike reaction_time or trial_type."""
    own = set(words(heading)) - {"spike", "s", "id", "index", "number", "no"}
    return is_plain(heading) and bool(own) and all(suggests(word, role) for word in own)


def _places(roles: Roles) -> list[int]:
    return [place for places in roles.values() for place in places]


def _spare_columns(table: Table, roles: Roles) -> list[int]:
    """The columns that have no role, and that ``ignore`` does not list."""
    used = _places(roles)
    return [i for i in np.flatnonzero(table.wanted).tolist() if i not in used]


def _splits(sets: Any, labels: Any) -> bool:
    """Whether any rows that are in one set differ in their label."""
    return bool((pd.Series(labels).groupby(sets).nunique() > 1).any())


def _check_repeats(
    table: Table, roles: Roles, shared: tuple[str, ...], columns: list[int], rows: Any
) -> None:
    """Ask if one of these columns tells apart the trials, in these rows, that share some roles."""
    keys = [table.texts(place)[rows] for role in shared for place in roles[role]]
    labels = {table.name(i): table.texts(i)[rows] for i in columns}
    name = condition_among_trials(keys, labels)
    if name:
        stimulus = [table.name(place) for place in roles["stimulus"]]
        raise question_of_conditions(
            table.source, name, labels[name], stimulus, f"ignore={name}", table.options
        )


def _row_codes(table: Table, columns: list[int]) -> Index:
    """A number for each row, from 0, that is the same wherever these columns are."""
    codes = np.zeros(table.n_rows, dtype=np.intp)
    for column in columns:
        own, labels = pd.factorize(table.texts(column))
        codes = pd.factorize(codes * len(labels) + own)[0]
    return codes


def _holds_samples(table: Table, roles: Roles) -> bool:
    """Whether the same times come again for each trial and channel, beside a column of numbers."""
    if not any(
        table.header[i] and table.numbers(i) is not None for i in _spare_columns(table, roles)
    ):
        return False
    labels = [place for place in _places(roles) if place not in roles["time"]]
    n_traces = _row_codes(table, labels).max() + 1
    n_times = _row_codes(table, roles["time"]).max() + 1
    return bool(table.n_rows > n_traces * n_times / 2)


def _from_traces(table: Table, roles: Roles, other_labels: list[int]) -> FileLayer:
    """Every column that holds no labels is a sample."""
    source, options, prefix = table.source, table.options, table.options.prefix
    columns = in_time_order(table, response_columns(table, [*_places(roles), *other_labels]))
    times = heading_times(table, columns)
    if times is None:
        if options.rate is None:
            raise InputError(
                f"{source} does not say when its samples were taken. Set {prefix}rate to the "
                f"samples per second, and {prefix}start to the time of the first, from the onset."
            )
        times = (options.start or 0.0) + np.arange(len(columns)) / options.rate
    repeated = pd.Series(_row_codes(table, _places(roles))).duplicated().to_numpy()
    if repeated.any() and (roles["trial"] or not options.repeats):
        raise InputError(
            f"{source}, line {table.lines[repeated.argmax()]} has the same labels as an earlier "
            f"line. If they are trials, list the columns that number them in {prefix}trial or, "
            f"with none, set {prefix}repeats=true. If they are animals, set {prefix}channel_group."
        )
    used = {*columns, *other_labels}
    spare = [i for i in _spare_columns(table, roles) if i not in used]
    _check_repeats(table, roles, ("stimulus", "channel", "channel_group"), spare, slice(None))
    labels = read_labels(table, roles, columns)
    labels.time = times[None]
    timed = replace(options, rate=None, start=None)
    layer = assembled(source, responses(table, columns), labels, timed, None)
    return without_blank_trials(layer, options)


def _from_spikes(table: Table, roles: Roles) -> FileLayer:
    """A unit that has no row in a trial of its animal was silent in it."""
    source, options = table.source, table.options
    if not roles["trial"]:
        raise InputError(
            f"{source} lists spikes, and a rate needs the trial of each. Set {options.prefix}trial "
            f"to the column that numbers the trials, among: {listed(table.header, 12)}."
        )
    times = table.values(roles["time"][0], "Give times as plain numbers.")
    is_spike = ~np.isnan(times)
    trial_of_row = _row_codes(table, [*roles["channel_group"], *roles["stimulus"], *roles["trial"]])
    _check_spare_labels(table, roles, trial_of_row)
    by_row = read_labels(table, roles | {"channel": [], "time": []}, [])
    first_rows = np.unique(trial_of_row, return_index=True)[1]
    trials = _taken(by_row, first_rows)
    of_trials = [
        i for i in _spare_columns(table, roles) if not _splits(trial_of_row, table.texts(i))
    ]
    _check_repeats(table, roles, ("stimulus", "channel_group"), of_trials, first_rows)

    # A row with neither a time nor a unit only says that its trial took place.
    has_unit = is_spike | (table.texts(roles["channel"][0]) != "")
    table.keep(0, has_unit)
    units, unit_of_row = _units(table, roles)
    spike_trials, spike_units = trial_of_row[is_spike], unit_of_row[is_spike[has_unit]]
    shape = (len(first_rows), len(units.channel))
    check_size(f"{source}, as trials × units,", shape[0] * shape[1])
    _check_counted_from_onset(table, times[is_spike], spike_trials)
    if is_spike.all():
        _check_no_silent_trial(table, trials, spike_trials)
    _check_recorded_together(table, trials, spike_trials, spike_units, shape)

    notes: list[str] = []
    owners = np.ravel_multi_index((spike_trials, spike_units), shape)
    values = trial_spike_responses(
        source, times[is_spike], owners, shape[0] * shape[1], options, notes
    )
    n_spikes = np.bincount(spike_trials, minlength=shape[0])
    absent = unrecorded_trials(source, n_spikes, _conditions(trials), options, notes)
    values.reshape(shape)[absent] = np.nan
    same_animal = np.ones(shape, dtype=bool)
    if roles["channel_group"]:
        same_animal = trials.channel_group == units.channel_group.T
    trial_places, unit_places = np.nonzero(same_animal)
    labels = replace(_taken(trials, trial_places), channel=units.channel[unit_places])
    if units.identity is not None:
        labels.identity = units.identity[unit_places]
    layer = assembled(source, values[same_animal.ravel(), None], labels, options, None)
    layer.notes += notes
    return layer


def _taken(labels: Labels, rows: Any) -> Labels:
    """The labels of some rows."""
    return Labels(**{role: x if x is None else x[rows] for role, x in vars(labels).items()})


def _units(table: Table, roles: Roles) -> tuple[Labels, Index]:
    """The labels of each unit, in natural order, and the position of each row's unit."""
    own_roles = {role: roles[role] for role in ("channel", "channel_group")}
    by_row = read_labels(table, own_roles | {"time": []}, [])
    names = by_row.channel[:, 0]
    if by_row.channel_group is not None:
        names = by_row.channel_group[:, 0] + "/" + names
    codes, distinct = pd.factorize(names)
    order = sorted(range(len(distinct)), key=lambda i: natural(distinct[i]))
    first_rows = np.unique(codes, return_index=True)[1]
    return _taken(by_row, first_rows[order]), np.argsort(order)[codes]


def _check_spare_labels(table: Table, roles: Roles, trial_of_row: Index) -> None:
    """A column such as block or mouse may tell apart trials that would be added up."""
    prefix = table.options.prefix
    for i in _spare_columns(table, roles):
        name = table.name(i)
        tells_apart = names_sessions(name) or suggests(name, "dose") or "block" in words(name)
        if tells_apart and _splits(trial_of_row, table.texts(i)):
            raise InputError(
                f"In {table.source}, spikes of one trial differ in {name!r}. If each {name} has "
                f"units of its own, set {prefix}channel_group={name}. If it has trials of its own, "
                f"add it to the list in {prefix}trial, or to {prefix}stimulus. If it makes no "
                f"difference, set {prefix}ignore={name}."
            )


def _check_counted_from_onset(table: Table, times: Array, trials: Index) -> None:
    """On the session's clock, the spikes of each trial come after all those of the one before."""
    spans = pd.Series(times).groupby(trials).agg(["min", "max", "size"])
    spans = spans[spans["size"] > 1].sort_values("min")
    if len(spans) > 5 and (spans["min"].to_numpy()[1:] > spans["max"].to_numpy()[:-1]).all():
        raise InputError(
            f"The trials of {table.source} follow one another in time, so its times do not count "
            f"from each onset. Subtract the onsets, or list them in {table.options.prefix}onsets."
        )


def _conditions(trials: Labels) -> Any:
    """For each trial, its stimulus and any animal as one name."""
    if trials.channel_group is None:
        return trials.stimulus[:, 0]
    return trials.stimulus[:, 0] + " in " + trials.channel_group[:, 0]


def _check_no_silent_trial(table: Table, trials: Labels, spike_trials: Index) -> None:
    """A trial with no spike leaves no row. Where some have only one, others may well have none."""
    if lookalikes(set(trials.stimulus[:, 0])):
        return  # a misspelt stimulus is the likelier cause, and is reported with the layer
    n_trials = pd.Series(_conditions(trials)).value_counts()
    sparse = (np.bincount(spike_trials) == 1).any()
    if sparse and n_trials.min() < n_trials.max() and "trials" not in table.options.keep:
        raise InputError(
            f"{table.source} has {n_trials.min()} trials of {n_trials.idxmin()!r} and "
            f"{n_trials.max()} of {n_trials.idxmax()!r}, and so few spikes that trials without any "
            "may be absent. Add a row with an empty time for each such trial. If the table has all "
            f"trials, set {table.options.prefix}keep=trials."
        )


def _check_recorded_together(
    table: Table, trials: Labels, spike_trials: Index, spike_units: Index, shape: tuple[int, int]
) -> None:
    """Sets of units that answer one stimulus, but never in one trial, were recorded apart."""
    if "silence" in table.options.keep:
        return
    n_trials, n_nodes = shape[0], sum(shape)
    links = coo_array(
        (np.ones(len(spike_trials)), (spike_trials, n_trials + spike_units)), (n_nodes, n_nodes)
    )
    set_of_trial = connected_components(links, directed=False)[1][:n_trials]
    # In a set with few spikes, the others' silence may be chance.
    n_spikes = np.bincount(set_of_trial[spike_trials], minlength=n_nodes)
    telling = n_spikes[set_of_trial] >= 20
    if _splits(_conditions(trials)[telling], set_of_trial[telling]):
        prefix = table.options.prefix
        raise InputError(
            f"Some units of {table.source} never fire in the same trial as the others. If they "
            f"were recorded apart, set {prefix}channel_group to the column of their session. If "
            f"they were recorded together and were silent, set {prefix}keep=silence."
        )
