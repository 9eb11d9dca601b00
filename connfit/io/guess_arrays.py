"""The guesser, for files of arrays: it proposes the options that ``arrays`` then follows.

``evident_options`` fills in only what the file leaves beyond doubt, and asks about the rest. Every
reading goes through it. ``proposals`` goes on to what is merely likely, for ``connfit inspect``,
which shows the user each guess.
"""

import fnmatch
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from connfit.data.names import duplicates, listed, natural, suggests, words
from connfit.errors import InputError
from connfit.io import arrays, matrices, rsatoolbox
from connfit.io.options import ROWS_AS_STIMULI, Options, Proposal
from connfit.io.variable import Content, Variable

_MOST_PROPOSALS = 6
_LONG_AXIS = 1000  # an axis longer than this, and far longer than the other, may be time
_MOST_COMPARED = 10**8  # a larger array is not loaded only to see whether it is symmetric


def evident_options(
    path: Path, content: Content, options: Options, kind: str
) -> tuple[Options, list[str]]:
    """The options with the variable, its axes and its lists of names filled in; and notes."""
    name = evident_variable(path, content, options, kind)
    source = arrays.described(path, content, name)
    if _lists_pairs(name, content, kind) and kind != "dissimilarity" and not options.axes:
        raise InputError(f"{source} lists distances. Set {options.kind_setting}=dissimilarity.")
    axes = options.axes or _evident_axes(name, content, options, kind)
    options = replace(options, variable=name, axes=axes)
    if kind == "dissimilarity" and not options.measure:
        options = replace(options, measure=rsatoolbox.stated_measure(content))
    if "time" in axes and rsatoolbox.TIMES in content and not (options.time or options.rate):
        options = replace(options, time=rsatoolbox.TIMES)

    variable, roles = arrays.with_roles(source, content[name], options)
    if len(roles) != len(variable.shape) or not {"stimulus", "channel"} <= set(roles):
        # The reader explains what is wrong with the axes.
        return options, []
    n_stimuli, n_channels = (variable.shape[roles.index(x)] for x in ("stimulus", "channel"))
    # A list can label only one axis, unless several are of its length. Both axes of a matrix are
    # the stimuli.
    lengths = [n for n, role in zip(variable.shape, roles, strict=True) if role == "trial"]
    lengths += [n_stimuli, n_channels] if kind == "responses" else [n_stimuli]
    notes: list[str] = []
    one_axis = lengths.count(n_stimuli) == 1
    options = _with_stimulus_names(source, content, n_stimuli, one_axis, options, notes)
    if kind == "responses":
        one_axis = lengths.count(n_channels) == 1
        options = _with_channel_names(source, content, n_channels, one_axis, options, notes)
    return options, notes


def _with_stimulus_names(
    source: str, content: Content, count: int, one_axis: bool, options: Options, notes: list[str]
) -> Options:
    if options.stimulus or options.stimulus_names is not None:
        return options
    if names := _stimulus_list(source, content, count, one_axis, options):
        notes.append(f"{source}: took the stimulus names from {names!r}.")
        return replace(options, stimulus_names=names)
    for name in unread_names(content):
        notes.append(
            f"{source}: {name!r} may name the stimuli, but is {content[name].kind}, which "
            "connfit cannot read. Save it with cellstr to match the stimuli by name."
        )
    return options


def _with_channel_names(
    source: str, content: Content, count: int, one_axis: bool, options: Options, notes: list[str]
) -> Options:
    if options.channel or options.channel_names is not None:
        return options
    names = _evident_list("channel", content, count, one_axis)
    if not names or (_has_repeats(content, names, "channel") and not options.channel_group):
        return options
    notes.append(f"{source}: took the channel names from {names!r}.")
    return replace(options, channel_names=names)


# Which variable


def matching_variables(patterns: str | None, content: Content) -> list[str]:
    """The arrays that names or patterns, joined by bars, stand for. A miss stands for itself."""
    if not patterns:
        return []
    candidates = sorted((name for name in content if content[name].is_array), key=natural)
    names = []
    for pattern in patterns.split("|"):
        pattern = pattern.lstrip("/")
        if pattern in content:
            names.append(pattern)
        else:
            names += fnmatch.filter(candidates, pattern) or [pattern]
    return list(dict.fromkeys(names))


def evident_variable(
    path: Path, content: Content, options: Options, kind: str = "responses"
) -> str:
    """The variable that the options name, or else the file's only array."""
    candidates = [name for name in content if content[name].is_array]
    if kind != "responses":
        square = [name for name in candidates if duplicates(map(str, content[name].shape))]
        candidates = square or candidates
    name = options.variable.lstrip("/") if options.variable else _only_array(candidates, content)
    if name and name in content and arrays.readable(name, content[name]).kind == "numbers":
        return name
    problem = f"no variable {name!r} that holds numbers" if name else "no single array of responses"
    raise InputError(
        f"{path} has {problem}. Set {options.prefix}variable to one of: "
        f"{listed(candidates or content, 20)}. `connfit inspect` shows them all."
    )


def _only_array(candidates: list[str], content: Content) -> str | None:
    if name := rsatoolbox.main_variable(content):
        return name
    wholes = _without_elements(candidates)
    stored = [name for name in candidates if not content[name].derived]
    has_padded_cells = any(content[name].uneven and len(content[name].shape) > 2 for name in wholes)
    if has_padded_cells and len(wholes) == 1:
        return wholes[0]
    numeric = [name for name in content if content[name].kind == "numbers"]
    # A lone variable that cannot be read is chosen too, so that the error says what it holds.
    for choices in (stored or wholes, numeric or list(content)):
        if len(choices) == 1:
            return choices[0]
    return None


def _without_elements(names: list[str]) -> list[str]:
    """The elements of a cell array, such as ``R.1``, count as one with the padded whole."""
    present = set(names)
    return [name for name in names if name.rpartition(".")[0] not in present]


# Which axes


def _lists_pairs(name: str, content: Content, kind: str) -> bool:
    """Whether a variable lists each pair of stimuli once, in one row for each repeat."""
    variable = content[name]
    if name == rsatoolbox.DISSIMILARITIES == rsatoolbox.main_variable(content):
        return len(variable.shape) <= 2
    if kind != "dissimilarity":
        return False
    if len(variable.shape) == 2 and not variable.is_vector:
        n_rows, n_columns = variable.shape
        return n_rows != n_columns and matrices.n_from_pairs(n_columns) is not None
    return variable.is_vector


def _evident_axes(name: str, content: Content, options: Options, kind: str) -> tuple[str, ...]:
    """The axes, where the file's form or its names leave only one reading; else nothing."""
    variable = content[name]
    shape = variable.shape
    if _lists_pairs(name, content, kind):
        if variable.is_vector:
            return tuple("pair" if length > 1 else "0" for length in shape)
        return ("trial", "pair")
    if name == rsatoolbox.MEASUREMENTS == rsatoolbox.main_variable(content):
        return ("stimulus", "channel", "time")[: len(shape)]
    n_named = _count_named_stimuli(content, options)
    # A cell array with an element for each stimulus is uneven along the trials.
    if variable.uneven and len(shape) == 3 and shape[0] == n_named:
        if variable.uneven == 1 and shape[2] != n_named:
            return ("stimulus", "trial", "channel")
        if variable.uneven == 2 and shape[1] != n_named:
            return ("stimulus", "channel", "trial")
    if kind != "responses" and (axes := _square_axes(shape)):
        return axes
    if len(shape) == 2 and shape.count(n_named) == 1:
        return ("stimulus", "channel") if shape[0] == n_named else ("channel", "stimulus")
    return ()


def _square_axes(shape: tuple[int, ...]) -> tuple[str, ...]:
    """The axes of a matrix or a stack of them, if just two axes are equally long."""
    if len(shape) not in (2, 3) or len(set(shape)) != len(shape) - 1:
        return ()
    return tuple("stimulus" if shape.count(length) == 2 else "trial" for length in shape)


def _count_named_stimuli(content: Content, options: Options) -> int:
    """How many stimuli the options, or the one list that is called so, name; else 0."""
    if names := arrays.given_names("stimulus", content, options):
        return len(names)
    lists = list(options.stimulus[:1]) or [
        name
        for name, variable in _name_lists(content).items()
        if variable.kind == "text" and suggests(name, "stimulus")
    ]
    return content[lists[0]].size if len(lists) == 1 and lists[0] in content else 0


# Which lists of names


def _name_lists(content: Content) -> Content:
    """The variables that may name an axis: text, or numbers under a name such as stimulus_id."""
    stored_forms = {(x.shape, x.kind) for x in content.values() if not x.derived}
    lists = {}
    for name, variable in content.items():
        is_copy = variable.derived and (variable.shape, variable.kind) in stored_forms
        if not variable.is_vector or is_copy or name.endswith("_descriptors/index"):
            continue
        own_name = name.rpartition("/")[2]
        called_so = suggests(own_name, "stimulus") and not suggests(own_name, "onset")
        describes_stimuli = rsatoolbox.labelled_axis(name) == "stimulus"
        numbers_trials = suggests(name.removesuffix("s"), "trial")
        if variable.kind == "text" or called_so or (describes_stimuli and not numbers_trials):
            lists[name] = variable
    return lists


def _fitting_lists(role: str, content: Content, count: int) -> list[str]:
    """The lists that may name ``count`` stimuli or channels. Those called so take precedence."""
    other_role = "channel" if role == "stimulus" else "stimulus"
    fitting = [
        name
        for name, variable in _name_lists(content).items()
        if variable.size == count
        and rsatoolbox.labelled_axis(name) in (None, role)
        and (suggests(name, role) or not (suggests(name, other_role) or arrays.lists_animals(name)))
    ]
    called_so = [
        name for name in fitting if suggests(name, role) or name.endswith("descriptors/conds")
    ]
    return called_so or fitting


def _evident_list(role: str, content: Content, count: int, one_axis: bool) -> str | None:
    """The one list that fits an axis, if it cannot belong to the other."""
    fitting = _fitting_lists(role, content, count)
    if len(fitting) != 1 or not content[fitting[0]].is_plain:
        return None
    (name,) = fitting
    return name if one_axis or suggests(name, role) or rsatoolbox.labelled_axis(name) else None


def _has_repeats(content: Content, name: str, role: str) -> bool:
    return bool(duplicates(arrays.as_names(content[name].load(), role)))


def _stimulus_list(
    source: str, content: Content, count: int, one_axis: bool, options: Options
) -> str | None:
    """Names in the file must not be passed over, or stimuli would be matched by position."""
    if name := _evident_list("stimulus", content, count, one_axis):
        # Repeated names are trials only if the list is clearly one of stimuli.
        is_clear = rsatoolbox.labelled_axis(name) or suggests(name, "stimulus", "label")
        # Numbers such as stim_order may say when each row's stimulus came, and not which it is.
        may_be_order = content[name].kind == "numbers" and "order" in words(name)
        if not may_be_order and (is_clear or not _has_repeats(content, name, "stimulus")):
            return name
    if fitting := _fitting_lists("stimulus", content, count):
        arrays.readable(fitting[0], content[fitting[0]])
        raise InputError(
            f"{source}: it is unclear whether {listed(fitting)} names the stimuli. Set "
            f"{options.prefix}stimulus_names to the variable that does, or to a list."
        )
    return None


def unread_names(content: Content) -> list[str]:
    """The MATLAB objects that are called like lists of stimuli."""
    return [
        name
        for name, variable in content.items()
        if "MATLAB" in variable.kind and suggests(name, "stimulus")
    ]


# What is only likely


def proposals(content: Content, options: Options) -> list[Proposal]:
    """A likely reading of each of the file's largest arrays, or of the one that is asked for."""
    names = matching_variables(options.variable, content)[:1]
    if not names or names[0] not in content:
        names = [
            name
            for name in content
            if (content[name].is_array or _seems_pairs(name, content))
            and "descriptors/" not in name
        ]
        names = sorted(_without_elements(names), key=lambda name: -content[name].size)
    proposed = {name: _proposal(name, content, options) for name in names[:_MOST_PROPOSALS]}
    # The other fields of a struct of matrices, such as their colours, describe the matrices.
    of_matrices = {
        name.rpartition(".")[0] for name in proposed if proposed[name].kind != "responses"
    }
    return [
        proposal
        for name, proposal in proposed.items()
        if proposal.kind != "responses" or name.rpartition(".")[0] not in of_matrices - {""}
    ]


def _seems_pairs(name: str, content: Content) -> bool:
    """Whether its form fits a condensed matrix, and its name or the names beside it agree."""
    variable = content[name]
    if variable.kind != "numbers" or not _lists_pairs(name, content, "dissimilarity"):
        return False
    n_pairs = variable.size if variable.is_vector else variable.shape[-1]
    n_stimuli = matrices.n_from_pairs(n_pairs)
    if n_stimuli is None:
        return False
    own_words = words(name.rpartition(".")[2])
    called_so = any(word.startswith(("rdm", "dist", "pdist", "dissim")) for word in own_words)
    list_lengths = {other.size for other in _name_lists(content).values()}
    names_fit = n_stimuli in list_lengths and variable.shape[-1] not in list_lengths
    # Three columns are more likely a colour than the pairs of three stimuli.
    row_for_each_person = n_stimuli > 3 and any(
        arrays.lists_animals(other) and content[other].is_list_of(variable.shape[0])
        for other in content
    )
    is_alone = variable.is_vector and len(content) == 1
    return called_so or names_fit or row_for_each_person or is_alone


def _proposal(name: str, content: Content, options: Options) -> Proposal:
    shape = content[name].shape
    proposal = Proposal({"variable": name} if len(content) > 1 else {})
    is_over_time = bool(options.onsets or {"time", "spike"} & set(options.axes))
    if "pair" in options.axes or (not options.axes and _seems_pairs(name, content)):
        proposal.kind = "dissimilarity"
    elif is_over_time:
        proposal.add_window(options)
        if not options.axes:
            _propose_axes(proposal, name, content, ["channel", "time"], options)
    elif symmetric := _symmetric_axes(content[name]):
        proposal.options["axes"], proposal.kind = symmetric
    elif name == rsatoolbox.MEASUREMENTS and not options.axes:
        if len(shape) == 3:
            proposal.add_window(options)
    elif not options.axes and len(shape) in (2, 3):
        roles = ["stimulus", "channel"] if len(shape) == 2 else ["trial", "stimulus", "channel"]
        _propose_axes(proposal, name, content, roles, options)
    return proposal


def _symmetric_axes(variable: Variable) -> tuple[list[str], str] | None:
    """The axes and the kind of a matrix or a stack of them, if the values are symmetric."""
    shape = variable.shape
    if len(shape) not in (2, 3) or variable.size >= _MOST_COMPARED:
        return None
    for pair in combinations(range(len(shape)), 2):
        if shape[pair[0]] != shape[pair[1]]:
            continue
        values = np.moveaxis(variable.load(), pair, (-2, -1))
        if np.allclose(values, values.swapaxes(-1, -2), equal_nan=True):
            axes = ["stimulus" if i in pair else "trial" for i in range(len(shape))]
            return axes, matrices.likely_kind(values)
    return None


def _propose_axes(
    proposal: Proposal, name: str, content: Content, roles: list[str], options: Options
) -> None:
    """Propose the roles of a variable's axes, or say why none can be proposed."""
    shape = content[name].shape
    if len(shape) != len(roles):
        return
    axes = _axes_by_lists(proposal, content[name], content, roles, options)
    open_roles = [role for role in roles if role not in axes]
    if len(open_roles) < 2:
        proposal.options["axes"] = [axis or open_roles[0] for axis in axes]
    elif roles != ["stimulus", "channel"]:
        spare = iter(open_roles)
        example = ",".join(axis or next(spare) for axis in axes)
        proposal.doubt = (
            f"{name} is {' × '.join(map(str, shape))}, and the file does not say what all its axes "
            f"are. Add their roles in order, as in axes=[{example}]. A number in place of a role "
            "picks one place on that axis."
        )
    elif max(shape) > max(_LONG_AXIS, 5 * min(shape)):
        proposal.doubt = (
            f"If the long axis of {name} is time, add onsets=FILE and rate=SAMPLES_PER_SECOND. If "
            "it is channels, add axes=[stimulus,channel] or axes=[channel,stimulus]."
        )
    else:
        proposal.caveats.append(ROWS_AS_STIMULI)


def _axes_by_lists(
    proposal: Proposal, variable: Variable, content: Content, roles: list[str], options: Options
) -> list[str]:
    """An axis takes the role of a list that fits it alone. Its length alone says nothing.

    The lists are added to the proposal. An axis that none fits gets an empty role.
    """
    axes = [""] * len(variable.shape)
    if variable.uneven and "trial" in roles:
        axes[variable.uneven] = "trial"
    name_lists = _name_lists(content)
    for role in roles:
        if role == "trial":
            continue
        for name, other in (content if role == "time" else name_lists).items():
            fits = [i for i, n in enumerate(variable.shape) if other.is_list_of(n) and not axes[i]]
            if len(fits) != 1 or not suggests(arrays.last_part(name), role):
                continue
            axes[fits[0]] = role
            if role != "time":
                proposal.options[f"{role}_names"] = name
            elif not options.rate:
                proposal.options["time"] = name
            break
    return axes
