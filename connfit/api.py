"""connfit as a library: analyse a pair of recordings, and save, load and compare the results."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from connfit._progress import stages
from connfit.analysis.result import Findings
from connfit.analysis.settings import Settings
from connfit.analysis.workflow import carry_out
from connfit.data.dataset import Dataset
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators.free import FreeConnectivity
from connfit.evaluation.baselines import Predictor
from connfit.report import page
from connfit.report.options import ReportOptions
from connfit.report.summary import summary
from connfit.report.tables import tables
from connfit.storage.folder import animal_model_folders, read_folder, write_folder
from connfit.storage.model import load_model as load_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Result(Findings):
    """What ``analyse`` found. It prints as a summary, and displays as a report in Jupyter.

    The chief attributes are ``metrics``, ``evidence``, ``model``, ``circuit``, ``claims``,
    ``notes`` and ``warnings``. ``help(connfit.analysis.result.Findings)`` lists them all.
    """

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By name, such as ``scores``, ``gains``, ``lateral_weights`` and ``strongest_pairs``."""
        return {name: table.copy() for name, table in tables(self).items()}

    @property
    def figure_names(self) -> list[str]:
        """The figures that apply to this result."""
        from connfit.report import figures

        return figures.names(self)

    def figure(self, name: str) -> "Figure":
        """One of ``figure_names``, as a Matplotlib figure."""
        from connfit.report import figures

        return figures.draw(self, name)

    def save(
        self,
        folder: str | Path,
        figures: bool = True,
        formats: Sequence[str] = ("png",),
        dpi: int = 110,
    ) -> "Result":
        """Write a run's folder: the metrics, tables, model and ``report.html``.

        Args:
            figures: whether to draw the report's figures, which also go into ``figures/``.
            formats, dpi: those files' formats, from ``png``, ``svg`` and ``pdf``; a PNG's dpi.

        Returns:
            The result as it was stored, which has one more warning if its model could not be.
        """
        options, place = ReportOptions(figures, formats, dpi), Path(folder).expanduser()
        stored = write_folder(self, place, lambda whole: page.write_report(whole, place, options))
        for warning in stored.warnings[len(self.warnings) :]:
            warnings.warn(warning, ConnfitWarning, stacklevel=2)
        return Result(**vars(stored))

    def __repr__(self) -> str:
        return summary(self)

    def _repr_html_(self) -> str:
        return page.for_notebook(self)


def analyse(
    X: Any,
    y: Any = None,
    *,
    model: Any = None,
    cv: Any = "stimuli",
    seed: int = 0,
    preprocess: Any = "rms",
    lam_grid: Any = None,
    n_components: Any = None,
    trials: str = "average",
    animals: str = "auto",
    versus: Any = None,
    baselines: Mapping[str, Predictor] | None = None,
    bootstrap: int = 2000,
    shuffles: int = 5,
    permutations: int = 0,
    stability: int = 0,
    ceiling: str = "auto",
    boxed: bool = True,
    max_channels: int = 200,
    name: str | None = None,
    progress: bool = False,
) -> Result:
    """Fit a circuit, score it on held-out data, read it out, and test the post's claims on it.

    The defaults are the command's, and equal settings give equal metrics.

    Args:
        X, y: the input and the output, stimuli × channels or trials × stimuli × channels. Two
            DataFrames are matched by their row labels. Or give a ``Dataset`` alone.
        model: ``FreeConnectivity()`` by default. ``PosteriorConnectivity()`` predicts new stimuli
            better, and ``MatchedConnectivity()`` is for layers with the same channels.
        cv: what to hold out: ``"stimuli"``, ``"groups"``, ``"trials"``, ``"channels"`` or
            ``"channel_groups"``. Or a number of folds of stimuli, or a dict of the command's
            ``cv`` keys, such as ``{"name": "stimuli", "n_repeats": 10}``.
        seed: seeds the folds and all resampling.
        preprocess: ``"rms"``, ``"none"``, ``"center_stimulus"``, ``"center_channel"``,
            ``"zscore_stimulus"``, ``"zscore_channel"``, or a ``Preprocessor``.
        lam_grid: ``"auto"``, ``"coarse"``, ``"fine"``, ``"fixed"``, one λ or a list, or a dict
            such as ``{"values": [1, 0.1], "relative": True}``. By default it is the ``lam`` that
            you gave the model, or else ``"auto"``. λ applies to the preprocessed data.
        n_components: the modes to fit or explain: a number, a list to choose from, or ``"auto"``.
            By default it is the model's own ``n_components``, or else 2.
        trials: ``"average"``, or ``"joint"`` to fit each input trial as a pair of its own.
        animals: ``"pool"`` keeps every animal's channels, ``"average"`` averages those of one
            name, and ``"separate"`` also fits each animal alone. ``"auto"`` pools them, unless
            averaging lets ``cv="channel_groups"`` hold an animal out of both layers.
        versus: a second model, to score on the same folds.
        baselines: more baselines, by name. Each is a function that takes what a fold may know
            (``connfit.evaluation.baselines.Known``), and predicts the similarity of its stimuli.
        bootstrap: resamples for the intervals; 0 for none.
        shuffles: refits with shuffled stimulus labels, which give the claims' chance levels.
        permutations: whole cross-validations with shuffled labels, which give a p value.
        stability: refits on half of the stimuli, which give intervals on the gains and lateral
            weights, and the modes' stability. 50 are enough.
        ceiling: ``"auto"``, ``"none"``, or ``"channels"`` if the output's channels are a random
            sample of similar cells with independent noise.
        boxed: whether to fit the post's two losses side by side, which two of its claims need.
        max_channels: the most channels in the table of lateral weights and in a figure.
        name: the result's name.
        progress: whether to show the progress of long work.
    """
    model = FreeConnectivity() if model is None else model
    settings = Settings.of(
        model=model, versus=versus, cv=cv, preprocess=preprocess, lam_grid=lam_grid,
        n_components=n_components, trials=trials, seed=seed, animals=animals, baselines=baselines,
        ceiling=ceiling, boxed=boxed, max_channels=max_channels, bootstrap=bootstrap,
        shuffles=shuffles, permutations=permutations, stability=stability,
    )  # fmt: skip
    dataset = _dataset(X, y, getattr(model, "target", "responses"))
    name = name or f"{dataset.name} {settings.described(dataset.name)['model']['name']}"
    with stages(progress) as stage:
        return Result(**vars(carry_out(dataset, settings, str(name), stage)))


def load_run(folder: str | Path, trusted: Iterable[str | type] = ()) -> Result:
    """The result in a run's folder, with its tables, figures and model.

    Args:
        trusted: the classes of a model of your own; see ``load_model``. If the model cannot be
            loaded, there is a warning, and ``model`` is None.
    """
    place = Path(folder).expanduser()
    result = Result(**vars(read_folder(place)))
    trusted = [trusted] if isinstance(trusted, str | type) else list(trusted)
    try:
        own = animal_model_folders(result, place)
        models = {name: load_model(path, trusted) for name, path in own.items()}
        return replace(result, model=load_model(place, trusted), animal_models=models)
    except InputError as error:
        warnings.warn(
            f"The run was loaded without its model. {error}", ConnfitWarning, stacklevel=2
        )
        return result


def _dataset(X: Any, y: Any, target: str) -> Dataset:
    if isinstance(X, Dataset) != (y is None):
        raise InputError("Give the two layers, as in analyse(X, y), or a Dataset alone.")
    if isinstance(X, Dataset):
        return X
    return Dataset(X, y, output_kind="similarity" if target == "precomputed" else "responses")
