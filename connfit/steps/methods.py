"""What was done to these data, as a paragraph for a paper."""

import platform
from importlib.metadata import version

from connfit._version import __version__
from connfit.data.dataset import Dataset
from connfit.estimators.contract import fits_responses
from connfit.evaluation import intervals
from connfit.findings import Findings
from connfit.steps.evidence import comparisons_in
from connfit.steps.layout import Layout
from connfit.steps.refit import selection_in

_HELD_OUT = {
    "stimuli": "stimuli",
    "groups": "groups of stimuli",
    "trials": "trials",
    "channels": "output channels",
    "channel_groups": "animals or fields",
}
_CENTRING = {
    "stimulus": "centred on each stimulus's mean over channels",
    "channel": "centred on each channel's mean",
    "both": "centred on each stimulus's and each channel's mean",
}


def write_methods(data: Dataset, layout: Layout, found: Findings) -> Findings:
    sentences = [
        f"We analysed {'simulated ' if data.simulated else ''}data for {len(data.stimuli)} "
        f"stimuli. The input was {_layer(data, 'input')}, and the output was "
        f"{_layer(data, 'output')}.",
        found.texts["change_methods"],
        *_preparation(data, layout),
        *_fit(layout, found),
        *_intervals(layout, found),
        f"We used connfit {__version__} with Python {platform.python_version()}, NumPy "
        f"{version('numpy')}, SciPy {version('scipy')} and scikit-learn {version('scikit-learn')}. "
        'connfit builds on S. Tootoonian, "The Logic of Free Connectivity".',
        f"The data are from: {data.credit.rstrip('.')}." if data.credit else "",
    ]
    return Findings(texts={"methods": " ".join(filter(None, sentences))})


def _layer(data: Dataset, layer: str) -> str:
    n_trials, _, n_channels = data.layers[layer].values.shape
    if (kind := data.layers[layer].kind) != "responses":
        return f"a {kind} matrix" + (f" in {n_trials} repeats" if n_trials > 1 else "")
    text = f"the responses of {n_channels:,} channel{'s' if n_channels > 1 else ''}"
    if (n_animals := len(data.layers[layer].group_names)) > 1:
        text += f" from {n_animals} animals or fields"
    return text + (f", in up to {n_trials} trials" if n_trials > 1 else "")


def _preparation(data: Dataset, layout: Layout) -> list[str]:
    validation, used = layout.plan.validation, layout.summary
    scaler, sentences = validation.preprocessor, []
    if max(used.n_trials) > 1:
        how = "fitted as separate pairs" if validation.joint else "averaged"
        sentences.append(f"For the model, trials or repeats were {how}.")
    for layer, channels in (("input", used.input_channels), ("output", used.output_channels)):
        if channels and len(channels) != len(data.layers[layer].channels):
            averaged = (
                data.layers[layer].group_names and not layout.dataset.layers[layer].group_names
            )
            how = ", each averaged by name over the animals that had it" if averaged else ""
            sentences.append(f"The model used {len(channels):,} {layer} channels{how}.")
    center = scaler.center
    if used.output_kind == "dissimilarity":
        center = "both" if center in ("stimulus", "both") else "channel"
    steps = [_CENTRING[center]] if center in _CENTRING else []
    if scaler.scale != "none":
        steps.append(f"divided by each {scaler.scale}'s standard deviation")
    if scaler.rms:
        steps.append("scaled so that both layers had the same overall size")
    if not steps:
        return [*sentences, "The data were neither centred nor scaled."]
    return [*sentences, f"The data were {_and(steps)}, using the training part alone."]


def _fit(layout: Layout, found: Findings) -> list[str]:
    plan, m, selection = layout.plan, found.metrics, selection_in(found)
    model, scheme = plan.search.model, plan.validation.scheme
    target = "responses" if fits_responses(model) else "similarities (inner products)"
    deals = f", dealt {scheme.n_repeats} times" if scheme.n_repeats > 1 else ""
    against = dict.fromkeys(each.title for each in comparisons_in(found.tables["scores"]))
    sentences = [
        f"We fitted the model {model!r} to the output's {target}. It was scored by R² over "
        f"held-out pairs of different stimuli, pooled over {scheme.n_folds(layout.panel)} folds of "
        f"{_HELD_OUT[scheme.name]}{deals} (seed {plan.config.seed}), and compared on the same "
        f"folds with {_and(list(against))}."
    ]
    if searched := ["λ" if name == "lam" else name for name in selection.searched]:
        sentences.append(
            f"Within each training set, up to {scheme.n_inner} inner folds chose {_and(searched)} "
            f"from {selection.scores.size} candidates."
        )
    if "lam" in m:
        sentences.append(f"The fit to all the data had λ = {m['lam']:.3g}.")
    if "p_permutation" in m:
        sentences.append(f"The score was tested by {plan.config.permutations} permutations.")
    if plan.config.shuffles and not layout.embedding:
        sentences.append(
            f"Chance levels for the circuit's structure came from {plan.config.shuffles} refits "
            "with shuffled stimulus labels."
        )
    return [" ".join(sentence.split()) for sentence in sentences]


def _intervals(layout: Layout, found: Findings) -> list[str]:
    config, m, sentences = layout.plan.config, found.metrics, []
    if "r2_test_low" in m:
        unit = "groups of stimuli" if layout.plan.validation.scheme.name == "groups" else "stimuli"
        factors = f"{intervals.WIDENING['pairs']}"
        if "r2_responses" in m:
            factors += f" ({intervals.WIDENING['responses']} for responses)"
        sentences.append(
            f"The scores' 95% intervals came from {config.bootstrap:,} bootstrap resamples of the "
            f"{unit}. Each spans the percentile and Student intervals, with the latter widened by "
            f"{factors}, a factor set on simulations to allow for refitting."
        )
    if "animals_r2_low" in m:
        widening = "with Nadeau and Bengio's correction, since each was held out in turn"
        if found.texts["animals"] == "separate":
            widening = f"widened by {intervals.WIDENING_FOR_SKEW}, with each animal fitted alone"
        sentences.append(
            f"Intervals across the {m['n_animals']:.0f} animals are Student's, {widening}."
        )
    if "gain_low" in found.tables.get("gains", ()):
        sentences.append(
            f"Intervals on gains and weights came from {config.stability} refits on random halves "
            "of the stimuli."
        )
    return sentences


def _and(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
