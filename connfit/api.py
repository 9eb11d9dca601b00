"""connfit as a library: analyse a pair of recordings, and save and load the result."""

import inspect
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sklearn import config_context

from connfit._progress import stages
from connfit._warnings import gathered_warnings
from connfit.config import Config, ReportOptions
from connfit.data.dataset import Dataset
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators.contract import target_of
from connfit.report import figures, page
from connfit.report.summary import summary
from connfit.result import Record
from connfit.solvers.threads import cores_for
from connfit.steps.animals import fit_each_animal, score_held_out_animals
from connfit.steps.circuit import describe_circuit, find_structure
from connfit.steps.layout import doubts_about, lay_out
from connfit.steps.methods import write_methods
from connfit.steps.plan import Plan
from connfit.steps.prediction import held_out_in, score_held_out
from connfit.steps.refit import refit
from connfit.steps.structure import weigh_claims
from connfit.steps.verdict import judge_change, with_responses
from connfit.storage.folder import animal_model_folders, read_folder, write_folder
from connfit.storage.model import load_model as load_model

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def analyse(
    X: Any, y: Any = None, *, name: str | None = None, progress: bool = False, **settings: Any
) -> "Result":
    """Say what the layer does; fit a circuit, score it, read it out and test the post's claims.

    The defaults are the command's, and equal settings give equal metrics.

    Args:
        X, y: the input and the output, stimuli × channels or trials × stimuli × channels. Two
            DataFrames are matched by their row labels. Or give a ``Dataset`` alone.
        name: the result's name.
        progress: whether to show the progress of long work.
    """
    plan = Plan.of(Config(**settings))
    data = _as_dataset(X, y, target_of(plan.search.model)).in_name_order()
    _, n_stimuli, n_channels = data.inputs.shape
    with (
        gathered_warnings() as caveats,
        stages(progress) as stage,
        # The steps pass arrays to each other, whatever output the user's pipelines ask for.
        config_context(transform_output="default"),
        cores_for((n_stimuli**2 * n_channels) ** (1 / 3)),
    ):
        layout = lay_out(data, plan)
        doubts = doubts_about(data, plan)
        found = layout.findings() | judge_change(data, plan, stage)
        found = with_responses(found | score_held_out(layout, stage))

        tick = stage("Final fit", plan.validation.n_outer(layout.panel) + 1)
        fit = refit(layout, held_out_in(found), tick)
        structure = find_structure(fit)
        found |= fit.findings() | describe_circuit(fit, structure, stage)
        found |= weigh_claims(fit, structure, found, stage)

        if plan.config.animals == "separate":
            across, animal_models = fit_each_animal(data, layout, found, stage)
        else:
            across, animal_models = score_held_out_animals(layout, found), {}
        found |= across
    config = layout.plan.as_keys(data.name)
    found |= write_methods(data, layout.dataset, config, found)
    return Result(
        name=str(name or f"{data.name} {config['model']['name']}"),
        config=config,
        findings=found,
        warnings=doubts + caveats,
        model=fit.for_raw_data(),
        animal_models=animal_models,
        dataset=layout.dataset,
        given_dataset=data,
    )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Result(Record):
    """What ``analyse`` found. It prints as a summary, and displays as a report in Jupyter.

    The chief attributes are ``evidence``, ``metrics``, ``tables``, ``model``, ``methods``,
    ``notes`` and ``warnings``.
    """

    @property
    def figure_names(self) -> list[str]:
        """The figures that apply to this result."""
        return figures.names(self)

    def figure(self, name: str, ax: "Axes | None" = None) -> "Figure":
        """One of ``figure_names``, as a Matplotlib figure. A single panel can go in your ``ax``."""
        return figures.draw(self, name, ax)

    def save(
        self,
        folder: str | Path,
        figures: bool = ReportOptions.figures,
        formats: Sequence[str] = ReportOptions.formats,
        dpi: int = ReportOptions.dpi,
    ) -> "Result":
        """Write a run's folder: the metrics, tables, model and ``report.html``.

        Args:
            figures: whether to draw the report's figures, which also go into ``figures/``.
            formats, dpi: those files' formats, from ``png``, ``svg`` and ``pdf``; a PNG's dpi.

        Returns:
            The result as it was stored, which has one more warning if its model could not be.
        """
        options, place = ReportOptions(figures, formats, dpi), Path(folder).expanduser()
        stored = write_folder(
            self, place, lambda whole: page.write_report(whole, place, options), page.file_names()
        )
        for warning in stored.warnings[len(self.warnings) :]:
            warnings.warn(warning, ConnfitWarning, stacklevel=2)
        return Result(**vars(stored))

    def __repr__(self) -> str:
        return summary(self)

    def _repr_html_(self) -> str:
        return page.for_notebook(self)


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


def _as_dataset(X: Any, y: Any, target: str) -> Dataset:
    if isinstance(X, Dataset) != (y is None):
        raise InputError("Give the two layers, as in analyse(X, y), or a Dataset alone.")
    if isinstance(X, Dataset):
        return X
    return Dataset(X, y, output_kind="similarity" if target == "precomputed" else "responses")


def _show_settings(function: Any) -> None:
    """Let ``help`` and completion list the config's fields in place of ``**settings``."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    settings = inspect.signature(Config).parameters.values()
    function.__signature__ = signature.replace(parameters=[*own, *settings])
    lines = (f"{each.name}: {each.metadata['meaning']}" for each in fields(Config))
    wrap = textwrap.TextWrapper(100, initial_indent=" " * 4, subsequent_indent=" " * 8).fill
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", *map(wrap, lines)])


_show_settings(analyse)
