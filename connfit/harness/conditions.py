"""``connfit conditions``: is it the same circuit in each data set of a sweep?"""

from collections.abc import Collection, Sequence
from pathlib import Path

from connfit.comparison.conditions import compare_conditions
from connfit.comparison.scores import Row, distinct_settings
from connfit.data.dataset import Dataset
from connfit.errors import InputError
from connfit.harness import figures
from connfit.harness.compare import write_summary
from connfit.harness.endings import describe
from connfit.harness.provenance import targets
from connfit.harness.settings import build
from connfit.harness.tables import print_table
from connfit.harness.tracking import recorder_for
from connfit.report.names import short
from connfit.storage.jobs import finished_job
from connfit.storage.runs import Run, read_runs

_OWN_SOURCES = (
    "connfit.load_files",
    "connfit.data.public.load_chae2019",
    "connfit.data.public.load_pashkovski2020",
    "connfit.data.simulated.simulate",
)


def compare_sweep(
    folders: Sequence[Path],
    out: Path,
    trusted: Collection[str],
    store: tuple[Path, str | None] | None,
) -> None:
    """Print and write the comparison. Record it too, given the store's folder and address."""
    named = _name_conditions(read_runs(folders))
    runs = list(named.values())
    config = runs[0].config
    options = {
        "replicates": config["uncertainty"].get("replicates", "auto"),
        "center": config["preprocess"]["center"],
    }
    table = compare_conditions(
        {k: reload_data(run, trusted) for k, run in named.items()}, **options
    )
    print_table(table.drop(columns=["note", "replicates"]), keys=2)
    print(
        "agreement is 1 if the two changes are the same. delta_transfer is the held-out R² in the "
        "second condition of the first's circuit, less that of its own. Intervals are 95%. "
        f"The replicates were: {', '.join(filter(None, table['replicates'].unique())) or 'none'}."
    )
    for note, rows in table[table["note"] != ""].groupby("note", sort=False):
        print(f"{'; '.join(rows['first'] + ' → ' + rows['second'])}: {note}")
    files = write_summary(
        out, runs, {"conditions": table}, lambda: figures.conditions_figure(table)
    )
    if store is None:
        return
    # A metric's name cannot hold every character, so the conditions are numbered.
    number = {name: i for i, name in enumerate(named, 1)}
    numbers = table.set_index(["first", "second"]).select_dtypes("number").stack().dropna()
    metrics = {f"{key}_{number[a]}_{number[b]}": x for (a, b, key), x in numbers.items()}
    params = options | {f"condition_{i}": name for name, i in number.items()}
    job = finished_job(runs[0].source)
    try:
        recorder = recorder_for(*store, job.experiment if job else "connfit")
        recorder.log_summary(f"conditions {out.resolve().name}", params, metrics, files)
    except Exception as error:
        print(f"Not in MLflow ({describe(error)}). Run this again to record it.")


def _name_conditions(runs: Sequence[Run]) -> dict[str, Run]:
    """The first run on each data set, by the data's name, or else by the keys that differ."""
    firsts: dict[str, Run] = {}
    for run in runs:
        firsts.setdefault(run.data_digest, run)
    if len(runs := list(firsts.values())) < 2:
        raise InputError(
            "These runs are all on one data set. Sweep over data keys or files, as in "
            "`connfit -m data=files data.input=in.csv data.output=before.csv,after.csv`."
        )
    names = [run.data_label for run in runs]
    if len(set(names)) < len(names):
        others = [key for run in runs for key in run.settings if not key.startswith("data")]
        names = [Row(settings, runs).label for settings in distinct_settings(runs, others)]
    return dict(zip(short(names, 200), runs, strict=True))


def reload_data(run: Run, trusted: Collection[str] = ()) -> Dataset:
    """A run's folder holds only its data's config and digest. It may come from anyone, so no
    source is called but connfit's own and the ``trusted`` ones."""
    settings = run.config["data"]
    if "_target_" not in settings:
        raise InputError(
            f"The run in {run.source} was made in Python, and does not say where its data are. "
            "Give the data sets to connfit.compare_conditions."
        )
    for target in targets(settings):
        if target not in (*_OWN_SOURCES, *trusted):
            raise InputError(
                f"The run in {run.source} loads its data by calling {target!r}. If you trust that "
                "code and that folder, give its name with --trust."
            )
    dataset = build(settings)
    if not isinstance(dataset, Dataset) or dataset.in_name_order().digest() != run.data_digest:
        raise InputError(
            f"The data of the run in {run.source} have changed since it was made. Run its sweep "
            "again, from the same folder."
        )
    return dataset
