"""Load a stored run's data again, since its folder holds only their config and digest."""

from collections.abc import Collection

from connfit.data.dataset import Dataset
from connfit.errors import InputError
from connfit.harness.provenance import targets
from connfit.harness.settings import build
from connfit.storage.runs import Run

_OWN_SOURCES = (
    "connfit.load_files",
    "connfit.data.public.load_chae2019",
    "connfit.data.public.load_pashkovski2020",
    "connfit.data.simulated.simulate",
)


def reload_data(run: Run, trusted: Collection[str] = ()) -> Dataset:
    """A folder may come from anyone, so only connfit's sources and ``trusted`` ones are called."""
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
