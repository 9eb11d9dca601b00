"""Draw the pictures of the manual's page "The idea", from simulated responses.

Usage: python -m experiments.idea_pictures
"""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from connfit import describe_change
from connfit._arrays import Array

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
CLASSES = ("acids", "esters", "ketones")
COLOURS = ("#0072b2", "#d55e00", "#009e73")
PER_CLASS = 6
N_CELLS = 400
GAIN = 2.0


def tuning(rng: np.random.Generator) -> Array:
    """Stimuli × features. A cell responds to a random mixture of the features.

    The first feature tells acids from esters, the second tells ketones from both, and the third
    is common to all odours. The others give each odour a pattern of its own.
    """
    classes = np.repeat([[0.6, -0.5, 0.8], [-0.6, -0.5, 0.8], [0.0, 1.0, 0.8]], PER_CLASS, axis=0)
    classes += rng.normal(0, 0.15, classes.shape)
    return np.hstack([classes, rng.normal(0, 0.2, (len(classes), 12))])


def recorded(features: Array, rng: np.random.Generator) -> Array:
    """Stimuli × cells: the responses of a fresh sample of cells, with noise."""
    responses = features @ rng.normal(size=(features.shape[1], N_CELLS))
    return responses + rng.normal(0, 0.3, responses.shape)


def similarity(responses: Array) -> Array:
    return responses @ responses.T / responses.shape[1]


def name_classes(axis: Axes, columns_too: bool) -> None:
    middles = PER_CLASS * (np.arange(len(CLASSES)) + 0.5) - 0.5
    axis.set_yticks(middles, CLASSES)
    if columns_too:
        axis.set_xticks(middles, CLASSES)


def draw_similarity(inputs: Array, outputs: Array) -> Figure:
    figure = Figure(figsize=(10, 3.1), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    left.imshow(inputs[:, :40], cmap="PuOr_r", vmin=-3, vmax=3, aspect="auto")
    left.set(title="The input's responses", xlabel="cell (the first 40)")
    name_classes(left, columns_too=False)
    for axis, responses, role in ((middle, inputs, "input"), (right, outputs, "output")):
        image = axis.imshow(similarity(responses), cmap="RdBu_r", vmin=-3, vmax=3)
        axis.set_title(f"The {role}'s similarities")
        name_classes(axis, columns_too=True)
    figure.colorbar(image, ax=right, label="similarity")
    return figure


def draw_agreement(inputs: Array, unchanged: Array, changed: Array) -> Figure:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    pairs = np.triu_indices(len(inputs), 1)
    cases = {"Other cells, the same geometry": unchanged, "A changed geometry": changed}
    for axis, (title, outputs) in zip(figure.subplots(1, 2), cases.items(), strict=True):
        change = describe_change(inputs, outputs).metrics
        axis.scatter(similarity(inputs)[pairs], similarity(outputs)[pairs], s=10, color="0.3")
        axis.set(
            title=f"{title}\nagreement {change['agreement']:.2f}",
            xlabel="similarity in the input",
            ylabel="similarity in the output",
        )
    return figure


def draw_mode(before: Array, after: Array) -> Figure:
    figure = Figure(figsize=(10, 3.1), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    colours = np.repeat(COLOURS, PER_CLASS)
    for axis, features, title in ((left, before, "Input"), (middle, after, "Output")):
        axis.scatter(features[:, 0], features[:, 1], c=colours)
        axis.set(
            title=title,
            xlabel="response along the mode",
            ylabel="along another pattern",
            xlim=(-2, 2),
            ylim=(-1.2, 1.6),
        )
    middle.set_title(f"Output, after a gain of {GAIN:g}")
    loadings = before[:, 0] / np.linalg.norm(before[:, 0])
    right.bar(range(len(loadings)), loadings, color=colours)
    right.set(title="The mode's loadings", ylabel="loading")
    right.set_xticks(PER_CLASS * (np.arange(len(CLASSES)) + 0.5) - 0.5, CLASSES)
    return figure


def main() -> None:
    rng = np.random.default_rng(0)
    before = tuning(rng)
    after = before.copy()
    after[:, 0] *= GAIN
    inputs, unchanged, changed = (recorded(features, rng) for features in (before, before, after))
    figures = {
        "similarity": draw_similarity(inputs, changed),
        "agreement": draw_agreement(inputs, unchanged, changed),
        "mode": draw_mode(before, after),
    }
    for name, figure in figures.items():
        figure.savefig(IMAGES / f"idea_{name}.png", dpi=100)
    print(describe_change(inputs, changed))


if __name__ == "__main__":
    main()
