"""connfit as a library: analyse a pair of recordings, and save and load the result."""

import inspect
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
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
from connfit.steps.animals import fit_each_animal
from connfit.steps.arrangement import arrange, describe_data, doubts_about
from connfit.steps.cache import remembered
from connfit.steps.circuit import describe_circuit, find_structure, pair_with_tested_modes
from connfit.steps.claims import weigh_claims
from connfit.steps.final_fit import describe_fit, fit_on_all, for_raw_data
from connfit.steps.methods import write_methods
from connfit.steps.prediction import score_held_out, with_caveat_on_rotation
from connfit.steps.procedure import Procedure
from connfit.steps.verdict import judge_change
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
    procedure = Procedure.of(Config(**settings))
    given = _as_dataset(X, y, procedure).in_name_order()
    with gathered_warnings() as caveats, _computing(given), stages(progress) as stage:
        # 1. Put the data in the form that is fitted. The verdict takes them as they were given.
        replicates, center = procedure.config.replicates, procedure.validation.preprocessor.center
        data, procedure = arrange(given, procedure)
        doubts = doubts_about(given, procedure.validation.cv, center)
        findings = describe_data(given, data)

        # 2. Does the layer change the geometry, and by which modes? This needs no model.
        findings |= remembered(
            ("Verdict", given, replicates, center),
            lambda: judge_change(given, replicates, center, stage),
        )

        # 3. How well does the model predict data that it has not seen?
        findings |= score_held_out(data, procedure, stage)
        findings = with_caveat_on_rotation(findings)

        # 4. Fit it to all the data, and read the circuit out.
        fit = fit_on_all(data, procedure, stage)
        findings |= describe_fit(fit, data, procedure, findings.metrics)
        structure = find_structure(fit, data, procedure)
        findings |= describe_circuit(fit, structure, data, procedure, stage)
        findings |= pair_with_tested_modes(findings)

        # 5. Do the post's claims hold for this circuit, and would they hold by chance?
        findings |= weigh_claims(fit, structure, data, procedure, findings, stage)

        # 6. If asked, give each animal a circuit of its own.
        across_animals, animal_models = fit_each_animal(given, procedure, findings, stage)
        findings |= across_animals

    config = procedure.as_keys(given.name)
    return Result(
        name=str(name or f"{given.name} {config['model']['name']}"),
        config=config,
        findings=findings | write_methods(given, data.dataset, config, findings),
        warnings=doubts + caveats,
        model=for_raw_data(fit, data),
        animal_models=animal_models,
        dataset=data.dataset,
        given_dataset=given,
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
            self,
            place,
            lambda whole, staging: page.write_report(whole, staging, options),
            page.file_names(),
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
        folders = animal_model_folders(result, place)
        models = {animal: load_model(path, trusted) for animal, path in folders.items()}
        return replace(result, model=load_model(place, trusted), animal_models=models)
    except InputError as error:
        warnings.warn(
            f"The run was loaded without its model. {error}", ConnfitWarning, stacklevel=2
        )
        return result


def _as_dataset(X: Any, y: Any, procedure: Procedure) -> Dataset:
    if isinstance(X, Dataset) and y is None:
        return X
    if isinstance(X, Dataset) or y is None:
        raise InputError("Give the two layers, as in analyse(X, y), or a Dataset alone.")
    is_matrix = target_of(procedure.search.model) == "precomputed"
    return Dataset(X, y, output_kind="similarity" if is_matrix else "responses")


@contextmanager
def _computing(data: Dataset) -> Iterator[None]:
    """Use the cores as suits data of this size, and let the steps pass arrays to each other,
    whatever output the user's pipelines ask for."""
    _, n_stimuli, n_channels = data.inputs.shape
    order = (n_stimuli**2 * n_channels) ** (1 / 3)
    with config_context(transform_output="default"), cores_for(order):
        yield


def _show_settings(function: Any) -> None:
    """Let ``help`` and completion list the config's fields in place of ``**settings``."""
    signature = inspect.signature(function)
    named = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    settings = inspect.signature(Config).parameters.values()
    function.__signature__ = signature.replace(parameters=[*named, *settings])
    wrapper = textwrap.TextWrapper(100, initial_indent=" " * 4, subsequent_indent=" " * 8)
    lines = [inspect.getdoc(function) or ""]
    for setting in fields(Config):
        lines.append(wrapper.fill(f"{setting.name}: {setting.metadata['meaning']}"))
    function.__doc__ = "\n".join(lines)


_show_settings(analyse)
