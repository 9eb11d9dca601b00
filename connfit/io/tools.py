"""Which acquisition or sorting tool wrote a file, and so which reader takes it."""

from pathlib import Path

from connfit.io import kilosort, nwb, suite2p
from connfit.io.assembly import FileLayer
from connfit.io.formats import variables
from connfit.io.options import Options


def main_files(paths: list[Path]) -> list[Path]:
    """The files to read: a folder from Kilosort or suite2p stands for its spikes or traces."""
    return [_main_file(path) for path in paths]


def _main_file(path: Path) -> Path:
    for name in (kilosort.SPIKE_TIMES, "Fall.mat", "F.npy"):
        if (path / name).is_file():
            return path / name
    return path


def tool_name(path: Path) -> str | None:
    """The tool that wrote a file of arrays, or None if it is a plain one."""
    if nwb.is_nwb(path):
        return "NWB"
    if kilosort.is_kilosort(path):
        return "Kilosort"
    if suite2p.is_suite2p(path, variables(path)):
        return "suite2p"
    return None


def read_tool_file(path: Path, options: Options) -> FileLayer | None:
    """The responses in a tool's file, or None if it is to be read as a plain file of arrays."""
    if kilosort.is_kilosort(path) and not options.axes:
        return kilosort.read_kilosort(path, options)
    if nwb.is_nwb(path):
        # Without a window, a dataset of an NWB file can be read by its path, as in any HDF5 file.
        dataset = options.variable and options.variable.lstrip("/")
        if options.window is None and dataset and dataset in variables(path):
            return None
        return nwb.read_nwb(path, options)
    if options.onsets is None:
        return None
    content = variables(path)
    if suite2p.is_suite2p(path, content):
        return suite2p.read_suite2p(path, content, options)
    if path.stem in suite2p.TRACES:
        return suite2p.read_without_verdicts(path, content, options)
    return None
