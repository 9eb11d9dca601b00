"""Public recordings from the Pyrfume archive, fetched on first use and checked by SHA-256."""

import os
import shutil
import tempfile
from pathlib import Path

import pandas as pd
import pooch

from connfit._checks import check_choice
from connfit.data.dataset import Dataset
from connfit.data.layer import Ordered
from connfit.errors import InputError

ARCHIVE = (
    "https://raw.githubusercontent.com/pyrfume/pyrfume-data/"
    "8054ea98ed675005ec10e67359902f500e4911b0/"
)
_PASHKOVSKI = "qian_2022/fig1/f_Pashkovski_et_al/local_"
SHA256 = {
    "chae_2019/behavior_1.csv": "9b66dd5c1f4699af04897450e3c53076f8fca17bc9b1c3cf0d139e51d92d7c4d",
    "chae_2019/behavior_3.csv": "4ee926774729330394aac8455e9dd3cdb121c63b05190a4f117742fd8554c90c",
    "chae_2019/behavior_4.csv": "e2039f819d065fbd065ca0f3e8929b47d5dc6033286c26cc9257d5fb2749268e",
    "chae_2019/molecules.csv": "244fcd24d1a9be0e8b095161f9857547b47eb33a3b7560c7ad03f514956724ed",
    _PASHKOVSKI + "boutons.csv": "a0f9f2a16500417a6cba0ca14b3b90724c17119a3afa069541df530025c4e1a7",
    _PASHKOVSKI + "pcx_l2.csv": "53123276eae623edf9d29636b5877d0f8294314199a0850c2b79f438a8266b5d",
    _PASHKOVSKI + "pcx_l3.csv": "d91c79880d7e15cd8c1931c5e3d1d5f96115028b70a7ec513d4dbe415741abe8",
}

# Chae's output files list seven odours under another PubChem CID than the input file does.
_INPUT_CID = {
    16899: 5283349, 87475436: 21625, 2758: 10106, 9025: 61809,
    14525: 82229, 854188: 7654, 11964245: 735,
}  # fmt: skip
_OUTSIDE_PANEL = {-1, 24020}
# The archive names 82229 by a registry number, and its 735 stands for the output files' 11964245.
_CORRECTED_NAMES = {82229: "(-)-fenchone", 735: "(-)-carvyl acetate"}
# Pashkovski's files name the odours by their SMILES.
_PLAIN_NAMES = {
    "CCC=O": "propanal", "CCCC=O": "butanal", "CCCCC=O": "pentanal",
    "CCCCCCC=O": "heptanal", "CCCCCCCC=O": "octanal",
    "CC(=O)C": "acetone", "CCC(=O)C": "2-butanone", "CCCC(=O)C": "2-pentanone",
    "CCCCC(=O)C": "2-hexanone", "CCCCCC(=O)C": "2-heptanone", "CCCCCCC(=O)C": "2-octanone",
    "CCOC(=O)C": "ethyl acetate", "CCCOC(=O)C": "propyl acetate", "CCCCOC(=O)C": "butyl acetate",
    "CCCCCOC(=O)C": "pentyl acetate", "CCCCCCOC(=O)C": "hexyl acetate",
    "CCC(=O)O": "propanoic acid", "CCCC(=O)O": "butanoic acid", "CCCCC(=O)O": "pentanoic acid",
    "CCCCCC(=O)O": "hexanoic acid", "CCCCCCC(=O)O": "heptanoic acid",
    "CCCCCCCC(=O)O": "octanoic acid",
}  # fmt: skip


def fetch(name: str, retries: int = 2, timeout: float = 30) -> Path:
    """A file of the archive, in ``CONNFIT_DATA`` or else the user's cache folder.

    Args:
        retries: how many more times to try a download that failed.
        timeout: how many seconds to wait for each answer.
    """
    folder = Path(os.environ.get("CONNFIT_DATA") or pooch.os_cache("connfit")).expanduser()
    path = folder / name
    if path.is_file():
        if pooch.file_hash(str(path)) != SHA256[name]:
            raise InputError(
                f"{path} is not the archive's file: its SHA-256 differs. Move it away and it will "
                "be downloaded again, or read your own version with data=files."
            )
        return path
    try:
        _download(name, path, retries, timeout)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} is missing, and the download failed ({type(error).__name__}). Save "
            f"{ARCHIVE + name} at that path, or set CONNFIT_DATA to a folder that holds {name}."
        ) from error
    return path


def _download(name: str, path: Path, retries: int, timeout: float) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        source = pooch.create(scratch, ARCHIVE, registry=SHA256, retry_if_failed=retries)
        fetched = source.fetch(name, downloader=pooch.HTTPDownloader(timeout=timeout))
        # pooch's file is private to its owner. A copy gets the permissions of any new file.
        shutil.copyfile(fetched, Path(scratch, "copy")).replace(path)


def load_chae2019(cell_type: str = "mitral", concentration: str = "high") -> Dataset:
    """Mouse olfactory bulb: 871 glomeruli of five mice to mitral or tufted cells; 49 odours.

    The recordings are those of Chae et al. 2019. They are downloaded on first use, unless the
    folder that ``CONNFIT_DATA`` names holds them.

    Args:
        cell_type: the output, ``"mitral"`` or ``"tufted"`` cells.
        concentration: that of the odours for the output, ``"high"`` or ``"low"``. The same input
            serves both.
    """
    check_choice("cell_type", cell_type, ("mitral", "tufted"))
    check_choice("concentration", concentration, ("high", "low"))
    # Intrinsic imaging records activity as a fall in reflectance.
    inputs = -_by_odour(pd.read_csv(fetch("chae_2019/behavior_1.csv")))
    cells = pd.read_csv(fetch(f"chae_2019/behavior_{3 if cell_type == 'mitral' else 4}.csv"))
    outputs = _by_odour(cells[cells["Stimulus"].str.endswith("_" + concentration[0])])
    outputs = outputs.rename(index=_INPUT_CID).dropna(axis=1, how="all")
    odours = sorted(set(inputs.index) & set(outputs.index) - _OUTSIDE_PANEL)
    default = (cell_type, concentration) == ("mitral", "high")
    labels, notes = _odour_names(odours)
    return Dataset(
        inputs.loc[odours].to_numpy(),
        outputs.loc[odours].to_numpy(),
        name="chae2019" if default else f"chae2019 {cell_type} {concentration}",
        description="odour responses in the mouse olfactory bulb, of glomeruli (the input) and of "
        f"{cell_type} cells at the {concentration} concentration (the output)",
        stimuli=Ordered(f"CID {cid}" for cid in odours),
        input_channels=list(inputs.columns),
        output_channels=list(outputs.columns),
        input_groups=[f"mouse {glomerulus.split('_')[1]}" for glomerulus in inputs.columns],
        output_groups=[f"field {cell.rsplit('_', 1)[1]}" for cell in outputs.columns],
        credit="Chae et al. 2019, doi:10.1038/s41593-019-0442-z, from the Pyrfume archive (MIT).",
        stimulus_labels=labels,
        notes=notes,
    )


def _odour_names(odours: list[int]) -> tuple[list[str] | None, list[str]]:
    """The names, or a note on why there are none. The recordings are of use without them."""
    try:
        path = fetch("chae_2019/molecules.csv", retries=0, timeout=3)
    except InputError as error:
        return None, [f"The odours are shown by their PubChem ids, not their names. {error}"]
    molecules = pd.read_csv(path, index_col="CID")
    return [_CORRECTED_NAMES.get(cid, molecules["name"][cid]) for cid in odours], []


def _by_odour(table: pd.DataFrame) -> pd.DataFrame:
    wide = table.pivot(index="Stimulus", columns="Subject", values="DeltaF/F")
    return wide.rename(index=lambda stimulus: int(stimulus.split("_")[1]))


def load_pashkovski2020(layer: int = 2) -> Dataset:
    """Mouse: 3,160 boutons from the bulb to piriform layer 2 or 3, for 22 odours.

    The recordings are those of Pashkovski et al. 2020. They are downloaded on first use, unless
    the folder that ``CONNFIT_DATA`` names holds them.

    Args:
        layer: the cortical layer of the output, 2 or 3.
    """
    check_choice("layer", layer, (2, 3))
    inputs, outputs = (
        pd.read_csv(fetch(f"{_PASHKOVSKI}{part}.csv"), index_col="smiles")
        for part in ("boutons", f"pcx_l{layer}")
    )
    return Dataset(
        inputs.to_numpy(),
        outputs.loc[inputs.index].to_numpy(),
        name="pashkovski2020" if layer == 2 else "pashkovski2020 layer 3",
        description="odour responses in the mouse, of boutons from the olfactory bulb (the input) "
        f"and of cells in layer {layer} of the piriform cortex (the output)",
        stimuli=Ordered(inputs.index),
        stimulus_labels=[_PLAIN_NAMES[smiles] for smiles in inputs.index],
        input_channels=list(inputs.columns),
        output_channels=list(outputs.columns),
        credit="Pashkovski et al. 2020, doi:10.1038/s41586-020-2451-1, as redistributed with "
        "Qian et al. 2023, eLife 12:e82502 (CC BY 4.0), from the Pyrfume archive.",
    )
