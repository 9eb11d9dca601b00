"""The lines that a result prints as."""

import re
from collections.abc import Iterator, Sequence

from connfit.analysis.evidence import SCOPES, on_equal_terms
from connfit.analysis.result import Findings
from connfit.report.statements import interval, opponent_name

_NAMED = 3
Row = tuple[str, str]


def summary(result: Findings) -> str:
    rows = [
        *_read(result),
        *_scores(result),
        *_circuit(result),
        *(("Note", note) for note in (*result.notes, *result.readout.notes)),
        *(("Warning", warning) for warning in result.warnings),
        *([("Which model", result.advice)] if result.advice else []),
    ]
    title = result.name + " (simulated data)" * result.data.simulated
    lines = [title, *(f"  {label:<12} {text}" for label, text in rows)]
    # Control characters in a name would act on the terminal.
    return "\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", line) for line in lines)


def _ends(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 4 else [*names[:2], "…", *names[-2:]])


def _read(result: Findings) -> Iterator[Row]:
    data = result.data
    trials = [f", {n} trials" * (n > 1) for n in data.n_trials] or ["", ""]
    yield "Read", f"{len(data.stimuli)} stimuli: {_ends(data.stimulus_labels)}"
    inputs, outputs = data.input_channels, data.output_channels
    yield "", f"{len(inputs)} input channels{trials[0]}: {_ends(inputs)}"
    if outputs:
        yield "", f"{len(outputs)} output channels{trials[1]}: {_ends(outputs)}"
    elif data.output_kind != "responses":
        yield "", f"an output {data.output_kind} matrix"


def _scores(result: Findings) -> Iterator[Row]:
    m, evidence = result.metrics, result.evidence
    deciding = evidence.scope if evidence else "pairs"
    if evidence:
        yield "Verdict", evidence.sentence
    ceiling = f"; noise ceiling {m['r2_ceiling']:.3f}" if "r2_ceiling" in m else ""
    yield "Held-out R²", interval(m, "r2_test") + ceiling
    if "r2_test_min" in m:
        yield "", f"{m['r2_test_min']:.3f} to {m['r2_test_max']:.3f} over the deals of the folds"
    if "r2_test_anchored" in m:
        anchored = interval(m, "r2_test_anchored")
        yield "Anchored", f"{anchored}, against training stimuli's recorded output"
    yield "Baselines", _baselines(result, "pairs")
    for scope, label in (("unseen", "Both unseen"), ("responses", "Responses")):
        if (score := SCOPES[scope].score) in m:
            yield label, "; ".join(filter(None, [interval(m, score), _baselines(result, scope)]))
    against = [each.sentence for each in on_equal_terms(result.comparisons, deciding)]
    yield "Compared", f"on {SCOPES[deciding].title}:"
    yield from (("", sentence) for sentence in against)
    if "p_permutation" in m:
        yield "Permutation", f"p = {m['p_permutation']:.3g}"
    if result.influence:
        yield "Influence", result.influence.sentence
    if result.animals:
        yield "Animals", result.animals.sentence
        across = (each for each in result.animals.comparisons if each.difference.low is not None)
        yield from (("", each.sentence) for each in across)


def _baselines(result: Findings, scope: str) -> str:
    return ", ".join(
        f"{opponent_name(each.opponent)} {each.theirs:.3f}"
        for each in result.comparisons
        if each.scope == scope
    )


def _circuit(result: Findings) -> Iterator[Row]:
    m, gains = result.metrics, result.readout.gains.sort_values("gain", kind="stable")
    chosen = [f"{k} = {x}" for k, x in result.selection.params.items() if k != "lam"]
    if "lam" in m:
        chosen.insert(
            0, f"λ = {m['lam']:.3g} ({m['lam_relative']:.2g} relative to the input's size)"
        )
    chosen += [
        f"{name.removeprefix('fit_')} = {value:.3g}"
        for name, value in m.items()
        if name.startswith("fit_") and name[4:] not in ("seconds", *result.selection.params)
    ]
    if "dual_gap" in m:
        chosen.append(f"loss within {m['dual_gap']:.0e} of the optimum")
    if chosen:
        yield "Fit", "; ".join(chosen)
    count = max(min(_NAMED, len(gains) // 2), 1)
    for label, some in (("Lowest gains", gains[:count]), ("Highest", gains[::-1][:count])):
        yield label, ", ".join(f"{row.channel} {row.gain:.3f}" for row in some.itertuples())
    for kind, pairs in result.readout.strongest_pairs.groupby("kind", sort=False):
        link = "↔" if result.circuit.symmetric else "→"
        rows = pairs[["from", "to", "weight"]][:_NAMED].itertuples(index=False)
        yield str(kind).capitalize(), ", ".join(f"{a} {link} {b} {w:+.2g}" for a, b, w in rows)
    yield "Modes", _modes(result)
    if result.mode_curve:
        yield "", result.mode_curve.sentence
    if "rotation_share" in m:
        text = f"similarity cannot see {m['rotation_share']:.0%} of this circuit's change"
        if "stretch_corr" in m:
            text += f"; a fit to similarity alone correlates {m['stretch_corr']:.2f} with the rest"
        yield "Rotation", text


def _modes(result: Findings) -> str:
    m, weights = result.metrics, result.explanation.weights
    if not len(weights):
        return "none"
    text = "weights " + ", ".join(f"{weight:+.3g}" for weight in weights)
    if "decomp_r2_offdiag" in m:
        text += f"; R² {m['decomp_r2_offdiag']:.3f} for the circuit off its diagonal"
    if "planted_cos_mean" in m:
        text += f"; planted modes recovered at |cos| {m['planted_cos_mean']:.2f}"
    return text
