"""What was done to these data, as a paragraph that can be pasted into a paper.

It is in the past tense, and speaks of the data and the analysis only: it holds no code, no names
of settings and no advice. The tests of change and the model each supply their own sentences.
"""

import platform
import re
from importlib.metadata import version
from typing import Any

import numpy as np

from connfit._version import __version__
from connfit.change.replicates import group_noun
from connfit.data.dataset import Dataset
from connfit.data.layer import Layer
from connfit.data.names import counted, joined
from connfit.evaluation.baselines import title_of
from connfit.evaluation.scores import WIDENING, WIDENING_FOR_SKEW
from connfit.findings import Findings

_HELD_OUT = {
    "stimuli": "stimuli",
    "groups": "groups of stimuli",
    "trials": "trials",
    "channels": "output channels",
    "channel_groups": "groups of output channels (animals or fields of view)",
}
_CENTRING = {
    "stimulus": "centred on each stimulus's mean over channels",
    "channel": "centred on each channel's mean",
    "both": "centred on each stimulus's and each channel's mean",
}
# A paper's reader does not know the baselines by their names.
_BASELINES = {
    "identity": "the input passed on unchanged",
    "scaled": "the input rescaled as a whole",
    "blind": "a prediction from the training outputs alone, which ignored the input",
    "strength": "a prediction from the input's overall strength alone",
    "ridge": "ridge regression from the input to the output",
}
# How every note or warning on data that were left out begins, up to their names.
_DROPPED = re.compile(r"[Dd]ropped ([\d,]+ (?:stimulus|stimuli|channels?) [^:]+):")
_PARAMETERS = {"lam": "the strength of the penalty (λ)", "n_components": "the number of modes"}


def write_methods(
    given: Dataset, arranged: Dataset, config: dict[str, Any], findings: Findings
) -> Findings:
    """The text ``methods``, with a blank line between its parts.

    Args:
        given: the data as the user gave them.
        arranged: the data with the channels that the circuit links.
        config: the settings, as in ``result.config``.
        findings: what all the other steps returned.
    """
    parts = [
        _data(given),
        [findings.texts["change_methods"]],
        [
            *_arrangement(given, arranged, config),
            *_preprocessing(given, config, findings),
            *_model(config, findings),
        ],
        [*_validation(config, findings), *_uncertainty(config, findings)],
        _software(),
    ]
    paragraphs = (" ".join(filter(None, sentences)) for sentences in parts)
    return Findings(texts={"methods": "\n\n".join(filter(None, paragraphs))})


def _data(given: Dataset) -> list[str]:
    source = ""
    if given.description:
        source = f"The data were {given.description}"
    elif given.simulated:
        source = "The data were simulated"
    if given.credit:
        credit = given.credit.rstrip(".")
        source = f"{source}; they came from {credit}" if source else f"The data came from {credit}"
    return [
        f"{source}." if source else "",
        f"We analysed {len(given.stimuli):,} stimuli.",
        f"The input was {_size(given.input)}, and the output was {_size(given.output)}.",
        _exclusions(given),
    ]


def _exclusions(given: Dataset) -> str:
    remarks = dict.fromkeys([*given.warnings, *given.notes])
    matches = filter(None, map(_DROPPED.search, remarks))
    excluded = [re.sub(r" has$", " had", match[1]) for match in matches]
    return f"Before that, we had excluded {joined(excluded)}." if excluded else ""


def _size(layer: Layer) -> str:
    n_trials, _, n_channels = layer.values.shape
    if layer.is_matrix:
        repeats = f", measured {n_trials} times" if n_trials > 1 else ""
        if layer.measure:
            values = "squared" if layer.measure == "sqeuclidean" else layer.measure
            return f"a matrix of {values} distances between the stimuli{repeats}"
        return f"a matrix of similarities between the stimuli{repeats}"
    size = f"the responses of {counted(n_channels, 'channel')}"
    if len(layer.group_names) > 1:
        size += f" from {len(layer.group_names)} {group_noun(layer.group_names)}"
    if n_trials > 1:
        up_to = "up to " if np.isnan(layer.values).any() else ""
        size += f" in {up_to}{n_trials} trials"
    return size


def _arrangement(given: Dataset, arranged: Dataset, config: dict[str, Any]) -> list[str]:
    """What became of the trials and the channels before the model saw them."""
    sentences = []
    if max(len(given.inputs), len(given.outputs)) > 1:
        how = "kept apart and fitted jointly" if config["trials"] == "joint" else "averaged"
        sentences.append(f"For the model, repeated measurements were {how}.")
    for role, recorded in given.layers.items():
        used = arranged.layers[role]
        if recorded.is_matrix or len(used.channels) == len(recorded.channels):
            continue
        averaged = recorded.group_names and not used.group_names
        groups = group_noun(recorded.group_names)
        how = f", each averaged over the {groups} in which it was recorded" if averaged else ""
        sentences.append(f"The model used {len(used.channels):,} {role} channels{how}.")
    return sentences


def _preprocessing(given: Dataset, config: dict[str, Any], findings: Findings) -> list[str]:
    settings = config["preprocess"]
    center = settings["center"]
    if "dissimilarity" in (given.input.kind, given.output.kind):
        # Distances have no origin, so the mean stimulus is always removed.
        center = "both" if center in ("stimulus", "both") else "channel"
    steps = []
    if center == "channel" and given.input.is_matrix and given.output.is_matrix:
        steps.append("centred on the mean stimulus")
    elif center in _CENTRING:
        steps.append(_CENTRING[center])
    if settings["scale"] != "none":
        steps.append(f"divided by each {settings['scale']}'s standard deviation")
    if settings["rms"]:
        steps.append("scaled so that both layers had the same overall size")
    sentences = []
    if transformers := settings.get("steps"):
        names = [transformer.partition("(")[0] for transformer in transformers]
        sentences.append(f"The input was first transformed by {joined(names)}.")
    done = joined(steps) if steps else "neither centred nor scaled"
    sentences.append(f"Before fitting, the data were {done}.")
    sentences.append(_adjustment(findings.metrics))
    if steps or transformers:
        sentences.append("All preprocessing was estimated from the training data alone.")
    return sentences


def _adjustment(metrics: dict[str, float]) -> str:
    if "adjust_gain" not in metrics:
        return ""
    return (
        "Each stimulus's input pattern was then divided by a power of its overall strength "
        "and multiplied by one overall factor, and a constant was appended to it for the response "
        "that all stimuli shared. In the final fit, the exponent was "
        f"{metrics['adjust_compression']:z.2f} and the factor was {metrics['adjust_gain']:.3g}."
    )


def _model(config: dict[str, Any], findings: Findings) -> list[str]:
    target = "responses" if findings.texts["scope"] == "responses" else "similarities"
    model = findings.texts.get("model_description")
    if not model:
        model = f"a linear circuit (the “{config['model']['name']}” model)"
    sentences = [f"To predict the output's {target} from the input, we fitted {model}."]
    if "search" in findings.tables:
        search = findings.tables["search"].drop(columns="cv_r2")
        varied = [name for name in search if search[name].astype(str).nunique() > 1]
        chosen = joined([_PARAMETERS.get(name, name.replace("_", " ")) for name in varied])
        sentences.append(
            f"Within each training set, we chose {chosen} from {len(search)} candidates, by "
            f"cross-validation with up to {config['cv']['n_inner']} inner folds."
        )
    if "lam" in findings.metrics:
        lam = _scientific(findings.metrics["lam"])
        sentences.append(f"The final fit, to all the data, had λ = {lam}.")
    return sentences


def _validation(config: dict[str, Any], findings: Findings) -> list[str]:
    cv = config["cv"]
    n_folds = int(findings.arrays["n_folds"])
    repeats = f", repeated with {cv['n_repeats']} random partitions" if cv["n_repeats"] > 1 else ""
    scored = "the similarities of held-out pairs of different stimuli"
    if "r2_responses" in findings.metrics:
        scored += ", and for the held-out responses"
    names = findings.tables["scores"]["against"].unique()
    opponents = [_BASELINES.get(name) or title_of(name) for name in names]
    sentences = [
        f"We validated the model by {n_folds}-fold cross-validation over {_HELD_OUT[cv['name']]}"
        f"{repeats} (random seed {config['seed']}).",
        f"Its score was R², pooled over the folds, for {scored}.",
        f"On the same folds, we compared it with these alternatives: {'; '.join(opponents)}.",
    ]
    if "p_permutation" in findings.metrics:
        count = config["uncertainty"]["permutations"]
        sentences.append(f"We tested the score against {count:,} permutations of the stimuli.")
    return sentences


def _uncertainty(config: dict[str, Any], findings: Findings) -> list[str]:
    metrics, tables, counts = findings.metrics, findings.tables, config["uncertainty"]
    sentences = []
    if "r2_test_low" in metrics:
        unit = "groups of stimuli" if config["cv"]["name"] == "groups" else "stimuli"
        factor = f"{WIDENING['pairs']}"
        if "r2_responses" in metrics:
            factor += f" ({WIDENING['responses']} for responses)"
        sentences.append(
            f"The scores' 95% confidence intervals came from {counts['bootstrap']:,} bootstrap "
            f"resamples of the {unit}. Each covered both the percentile interval and Student's "
            f"interval, the latter widened by a factor of {factor}, which had been set on "
            "simulations to allow for refitting."
        )
    if "animals_r2_low" in metrics:
        if findings.texts["animals"] == "separate":
            how, correction = "fitted alone", f"widened by a factor of {WIDENING_FOR_SKEW}"
        else:
            how, correction = "held out in turn", "with the correction of Nadeau and Bengio (2003)"
        names = [str(name) for name in tables["animal_scores"]["animal"]]
        sentences.append(
            f"Each of {len(names)} {group_noun(names)} was {how}, and "
            f"intervals across them were Student's, {correction}."
        )
    if "gain_low" in tables.get("gains", ()):
        sentences.append(
            f"Intervals on the channels' gains and lateral weights came from {counts['stability']} "
            "refits to random halves of the stimuli."
        )
    if "claims" in tables and tables["claims"]["chance"].notna().any():
        sentences.append(
            f"Chance levels for the circuit's structure came from {counts['shuffles']} "
            f"{'refits' if counts['shuffles'] > 1 else 'refit'} with shuffled stimulus labels."
        )
    return sentences


def _software() -> list[str]:
    return [
        f"We used connfit {__version__}, which builds on S. Tootoonian's “The Logic of Free "
        f"Connectivity”, with Python {platform.python_version()}, NumPy {version('numpy')} (Harris "
        f"et al. 2020), SciPy {version('scipy')} (Virtanen et al. 2020) and scikit-learn "
        f"{version('scikit-learn')} (Pedregosa et al. 2011)."
    ]


def _scientific(value: float) -> str:
    """Three digits, as a journal prints them: 1.16 × 10⁶."""
    digits, _, exponent = f"{value:.3g}".partition("e")
    if not exponent:
        return digits
    raised = str(int(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    return f"{digits} × 10{raised}"
