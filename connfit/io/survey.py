"""What a file of any format holds, and which of the guesser's proposals really read it.

``connfit inspect`` prints what is found here. It offers no options that have not been tried.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby, product
from pathlib import Path
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.data.dataset import LAYERS, Dataset
from connfit.data.names import is_plain, listed, suggests
from connfit.errors import InputError
from connfit.io import excel, guess_arrays, guess_tables, nwb, tools
from connfit.io.assembly import FileLayer
from connfit.io.formats import TABLE_FORMATS, holds_arrays, opened, read_grid, variables
from connfit.io.guess_roles import likely_roles
from connfit.io.guess_tables import LABEL_WORDS
from connfit.io.options import NEEDS_ONSETS, ROWS_AS_STIMULI, Doubt, Options, Proposal, as_texts
from connfit.io.pairing import load_files
from connfit.io.reading import expanded, read_population, with_aliases
from connfit.io.table import Table
from connfit.io.tables import responses

_MOST_RUNS = 12
_MOST_VARIABLES = 40
_MOST_SERIES = 6


@dataclass
class TriedProposal(Proposal):
    """A proposal with what it read: one layer, or both. It read none if it has a ``doubt``."""

    layers: list[FileLayer] = field(default_factory=list)

    def as_layer(self, role: str) -> "TriedProposal":
        """The proposal for the ``input`` or the ``output``, if the file holds both."""
        if not self.both_layers:
            return self
        where = self.both_layers[LAYERS.index(role)]
        return replace(self, options=self.options | {"where": where})


@dataclass
class TriedSettings:
    """The keywords of ``load_files`` for two files, and the data set they give or why they fail."""

    settings: dict[str, Any]
    caveats: list[str]
    data: Dataset | None = None
    doubt: str = ""
    remedy: dict[str, Any] = field(default_factory=dict)


def survey(
    path: Path, given: dict[str, Any], kind: str | None = None
) -> tuple[list[str], list[TriedProposal]]:
    """Lines that describe a file, or the first of a pattern, and the ways to read it.

    Args:
        given, kind: the options and the kind of layer that the user has set. No guess changes them.
    """
    options, first = Options.of("", given), expanded(path)[0]
    with opened(first):
        if not holds_arrays(first):
            lines, proposals = _survey_table(first, options)
        elif nwb.is_nwb(first):
            lines, proposals = _survey_nwb(first, options)
        else:
            lines, proposals = _survey_arrays(first, options)
    return lines, [_tried(path, proposal, given, kind) for proposal in proposals]


# What a file holds


def _survey_table(path: Path, options: Options) -> tuple[list[str], list[Proposal]]:
    lines: list[str] = []
    opening = Proposal()
    if TABLE_FORMATS[path.suffix.lower()] is excel.read_sheet:
        lines += _choose_sheet(path, options, opening)
    table = _likely_table(path, options, opening)
    kind = guess_tables.likely_matrix_kind(table)
    lines += _describe(table.tidied(matrix=kind is not None))
    proposal = Proposal(kind=kind) if kind else likely_roles(table)
    proposal.options = opening.options | proposal.options
    proposal.caveats = opening.caveats + proposal.caveats
    return lines, [proposal]


def _choose_sheet(path: Path, options: Options, proposal: Proposal) -> list[str]:
    """Propose a sheet if there are several, and return the line that lists them."""
    filled, with_tables = excel.sheet_names(path)
    if len(filled) < 2:
        return []
    sheet = proposal.options["sheet"] = options.sheet or (with_tables or filled)[0]
    if len(with_tables) != 1 and not options.sheet:
        proposal.caveats.append("This takes the first sheet. Add sheet=NAME for another.")
    return [f"Sheets: {listed(filled, 30)}. Shown: {sheet!r}."]


def _likely_table(path: Path, options: Options, proposal: Proposal) -> Table:
    """The table under its likely header, which is added to the proposal."""
    options = replace(options, **proposal.options)
    if options.header is None:
        with suppress(InputError):
            n_rows = guess_tables.likely_header_rows(read_grid(path, replace(options, header=2)))
            proposal.options["header"] = n_rows
            options = replace(options, header=n_rows)
    grid = read_grid(path, options)
    try:
        return Table(grid, guess_tables.evident_header(grid))
    except Doubt as doubt:
        if not doubt.remedy:
            raise
        proposal.options |= doubt.remedy
        proposal.caveats.append(f"{doubt.finding} This takes it for the header.")
        return Table(grid, 1)


def _describe(table: Table) -> list[str]:
    """A table's size, and a line on each header row and on each column or run of columns."""
    n_columns = len(table.header)
    lines = [f"{table.n_rows:,} rows × {n_columns:,} columns", *table.notes]
    for level in table.levels if table.top.n_labels else ():
        distinct = dict.fromkeys(table.texts(level)[table.top.n_labels :])
        lines.append(
            f"  header row {table.name(level)}: {len(distinct)} different: {listed(distinct, 4)}"
        )
    runs = _column_runs(table)
    lines += [_describe_run(table, run) for run in runs[:_MOST_RUNS]]
    if n_more := sum(map(len, runs[_MOST_RUNS:])):
        lines.append(f"  and {n_more:,} more columns")
    return lines


def _column_runs(table: Table) -> list[list[int]]:
    """The columns one by one, but for neighbours that seem to hold responses, which go together."""

    def like_responses(column: int) -> bool:
        heading = table.header[column]
        is_label = not heading or (is_plain(heading) and suggests(heading, *LABEL_WORDS))
        return not is_label and table.numbers(column) is not None

    runs: list[list[int]] = []
    for are_responses, neighbours in groupby(range(len(table.header)), like_responses):
        columns = list(neighbours)
        runs += [columns] if are_responses and len(columns) > 3 else [[i] for i in columns]
    return runs


def _describe_run(table: Table, columns: list[int]) -> str:
    first, last = columns[0], columns[-1]
    if first == last:
        name = table.header[first] or "(no name)"
        return f"  {table.number(first)} {name}: {_describe_column(table, first)}"
    places = f"{table.number(first)} to {table.number(last)}"
    names = f"{table.header[first]} to {table.header[last]}"
    return f"  {places}, {names}: {_describe_numbers(responses(table, columns))}"


def _describe_column(table: Table, column: int) -> str:
    values = table.numbers(column)
    if values is not None and not np.isnan(values).all():
        n_distinct = len(np.unique(values))
        if n_distinct > 9 or n_distinct == table.n_rows:
            return _describe_numbers(values)
    distinct = table.distinct(column)
    return f"{len(distinct):,} different: {listed(distinct, 9 if len(distinct) <= 9 else 4)}"


def _describe_numbers(values: Array) -> str:
    n_missing = np.isnan(values).sum()
    if n_missing == values.size:
        return "no values"
    text = f"numbers from {np.nanmin(values):.3g} to {np.nanmax(values):.3g}"
    return f"{text}, {n_missing:,} missing" if n_missing else text


def _survey_arrays(path: Path, options: Options) -> tuple[list[str], list[Proposal]]:
    content = variables(path)
    lines = [
        f"  {name}: {' × '.join(map(str, variable.shape)) or 'one value'}, {variable.kind}"
        for name, variable in content.items()
    ]
    if len(lines) > _MOST_VARIABLES:
        lines[_MOST_VARIABLES:] = [f"  and {len(lines) - _MOST_VARIABLES:,} more"]
    if tool := tools.tool_name(path):
        proposal = Proposal(doubt="" if options.onsets else NEEDS_ONSETS)
        proposal.add_window(options)
        return [*lines, f"It is {tool}'s output."], [proposal]
    return lines, guess_arrays.proposals(content, options)


def _survey_nwb(path: Path, options: Options) -> tuple[list[str], list[Proposal]]:
    lines, proposals = [], []
    with nwb.session(path) as session:
        for name in session.tables:
            size, *columns = _describe(session.events(replace(options, onsets=name)))
            lines += [f"{name}: {size}", *columns]
        duration = _usual_duration(session, options)
        for name in (
            [options.variable] if options.variable else session.populations()[:_MOST_SERIES]
        ):
            try:
                recording = session.recording(replace(options, variable=name))
            except InputError as error:
                proposals.append(Proposal(doubt=str(error)))
                continue
            clock, channels = recording.clock, recording.channels
            signal = f"{clock.count:,} samples at {clock.rate:.4g} Hz" if clock else "spike times"
            lines += [f"{name}: {signal}, for {channels.n_rows} channels", *_describe(channels)[1:]]
            proposal = Proposal({"variable": name})
            proposal.add_window(options, 0.0, duration)
            proposal.caveats += _location_caveats(channels)
            proposals.append(proposal)
    return lines, proposals


def _usual_duration(session: nwb.Session, options: Options) -> float:
    """The median length of the trials, or one second if the file does not say."""
    try:
        events = session.events(options)
        starts = events.values(events.place("start_time", "onset"), "")
        stops = events.values(events.place("stop_time", "onset"), "")
    except InputError:
        return 1.0
    return float(f"{np.nan_to_num(np.median(stops - starts)):.3g}") or 1.0


def _location_caveats(channels: Table) -> list[str]:
    if "location" not in channels.header:
        return []
    locations = channels.distinct(channels.place("location", "where"))
    if len(locations) < 2:
        return []
    return [
        f"The channels lie in {listed(locations)}. To take one place for a layer, add "
        f"where=location={locations[0]}."
    ]


# Trying a proposal


def _tried(
    path: Path, proposal: Proposal, given: dict[str, Any], kind: str | None
) -> TriedProposal:
    """Read a file as proposed, and as each of the reader's questions suggests."""
    tried = TriedProposal(**vars(proposal))
    tried.kind = kind or proposal.kind
    tried.options = _with_given(proposal.options, given)
    if "where" in given:
        tried.both_layers = [f"{where};{given['where']}" for where in proposal.both_layers]
    while not (tried.doubt or tried.layers):
        try:
            tried.layers = _read_as_proposed(path, tried)
        except Doubt as doubt:
            is_overruled = bool(doubt.remedy.keys() & (given.keys() - {"ignore"}))
            if is_overruled or tried.options | doubt.remedy == tried.options:
                tried.doubt = str(doubt)
            else:
                tried.options |= doubt.remedy
                tried.caveats.append(f"Check this guess. {doubt.finding}")
        except InputError as error:
            tried.doubt = str(error)
    asked_to_ignore = as_texts(given.get("ignore", []))
    _check_what_is_left(
        tried, [x for x in tried.options.get("ignore", ()) if x not in asked_to_ignore]
    )
    tried.caveats = list(dict.fromkeys(tried.caveats))
    return tried


def _with_given(proposed: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The user's options replace the proposed ones. Those in ``ignore`` add to them."""
    options = {key: value for key, value in proposed.items() if value not in (None, [], "")}
    kept = as_texts(given.get("keep", []))
    ignored = [*options.pop("ignore", ()), *as_texts(given.get("ignore", []))]
    options |= given
    if still_ignored := [name for name in dict.fromkeys(ignored) if name not in kept]:
        options["ignore"] = still_ignored
    return options


def _read_as_proposed(path: Path, proposal: TriedProposal) -> list[FileLayer]:
    roles = LAYERS if proposal.both_layers else LAYERS[:1]
    options = [with_aliases(Options.of("", proposal.as_layer(role).options)) for role in roles]
    return [read_population(path, own, proposal.kind) for own in options]


def _check_what_is_left(tried: TriedProposal, left_out: list[str]) -> None:
    """A reading that loses most of the file is no answer."""
    for layer in tried.layers:
        _, n_stimuli, n_channels = layer.values.shape
        if n_stimuli < 3 or n_channels < 2 or len(left_out) > 3 * max(n_stimuli, n_channels):
            tried.doubt = (
                f"The likeliest reading leaves only {n_stimuli} stimuli and {n_channels} channels. "
                "Say which labels are which, with stimulus=COLUMN and channel=COLUMN, or axes."
            )
        elif left_out:
            tried.caveats.append(
                f"This leaves out {listed(left_out, 20)}. If any holds responses, move it to keep."
            )


def tried_together(
    paths: list[Path], proposals: list[TriedProposal], given: dict[str, Any]
) -> TriedSettings:
    """Load an input and an output. If that fails, turn the files whose orientation was a guess.

    Args:
        given: the keywords of ``load_files`` that the user has set, apart from the options.
    """
    settings = dict(zip(LAYERS, map(str, paths), strict=True)) | given
    for role, proposal in zip(LAYERS, proposals, strict=True):
        if proposal.kind != "responses":
            settings[f"{role}_kind"] = proposal.kind
    caveats = list(dict.fromkeys(caveat for proposal in proposals for caveat in proposal.caveats))

    def attempt(*changes: dict[str, Any]) -> TriedSettings:
        options = {
            f"{role}_options": proposal.options | change
            for role, proposal, change in zip(LAYERS, proposals, changes, strict=True)
        }
        return _loaded(settings | options, caveats)

    as_proposed = attempt({}, {})
    is_oriented = [proposal.layers[0].oriented for proposal in proposals]
    # Files without names would match by their sizes alone, which is no evidence.
    are_named = all(x.layers[0].stimuli or x.layers[0].channels for x in proposals)
    if as_proposed.data or all(is_oriented) or not are_named or given.get("match") == "position":
        return as_proposed
    either_way = [{"axes": ["stimulus", "channel"]}, {"axes": ["channel", "stimulus"]}]
    unchanged: list[dict[str, Any]] = [{}]
    choices = [unchanged if oriented else either_way for oriented in is_oriented]
    attempts = [attempt(*changes) for changes in product(*choices)]
    working = [turned for turned in attempts if turned.data]
    if len(working) > 1 and attempts[0].data and "options" in as_proposed.remedy:
        # The names fit either way, and the usual layout is offered.
        attempts[0].caveats = list(dict.fromkeys([*attempts[0].caveats, ROWS_AS_STIMULI]))
        return attempts[0]
    if len(working) != 1:
        return as_proposed
    (turned,) = working
    turned.caveats = [caveat for caveat in turned.caveats if caveat != ROWS_AS_STIMULI]
    turned.caveats.append("These axes are the only ones with which the two files match.")
    return turned


def _loaded(settings: dict[str, Any], caveats: list[str]) -> TriedSettings:
    """Where there are gaps and the user has chosen no policy, take the one that keeps the most."""
    try:
        return TriedSettings(settings, caveats, load_files(**settings))
    except InputError as error:
        if not isinstance(error, Doubt):
            return TriedSettings(settings, caveats, doubt=str(error))
        if "missing" in error.remedy and "missing" not in settings:
            caveat = f"{error.finding} This drops the fewest values."
            without_gaps = _loaded(settings | error.remedy, [*caveats, caveat])
            if without_gaps.doubt or (without_gaps.data and len(without_gaps.data.stimuli) > 2):
                return without_gaps
        return TriedSettings(settings, caveats, doubt=str(error), remedy=error.remedy)
