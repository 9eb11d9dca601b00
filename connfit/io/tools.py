"""Which acquisition or sorting tool wrote a file, and so which reader takes it."""

from pathlib import Path

from connfit.errors import InputError
from connfit.io import caiman, kilosort, nwb, suite2p
from connfit.io.assembly import FileLayer
from connfit.io.formats import variables
from connfit.io.options import Options


def main_files(paths: list[Path]) -> list[Path]:
    """The files to read: a folder from Kilosort or suite2p stands for its spikes or traces."""
    files = []
    for path in paths:
        if (path / kilosort.SPIKE_TIMES).is_file():
            files.append(path / kilosort.SPIKE_TIMES)
        elif plane := suite2p.plane_file(path):
            files.append(plane)
        else:
            files += suite2p.planes_in(path) or [path]
    return suite2p.without_combined(files)


def tool_name(path: Path) -> str | None:
    """The tool that wrote a file of arrays, or None if it is a plain one."""
    if nwb.is_nwb(path):
        return "NWB"
    if kilosort.is_kilosort(path):
        return "Kilosort"
    content = variables(path)
    if suite2p.is_suite2p(path, content):
        return "suite2p"
    if caiman.is_caiman(content):
        return "CaImAn"
    return None


def read_tool_file(path: Path, options: Options) -> FileLayer | None:
    """The responses in a tool's file, or None if it is to be read as a plain file of arrays.

    CaImAn's files count as plain: ``timeseries`` consults ``caiman`` about each of their variables.
    """
    if kilosort.is_kilosort(path) and not options.axes:
        return kilosort.read_kilosort(path, options)
    if nwb.is_nwb(path):
        # Without a window, a dataset of an NWB file can be read by its path, as in any HDF5 file.
        dataset = options.variable and options.variable.lstrip("/")
        if options.window is None and dataset and dataset in variables(path):
            return None
        return nwb.read_nwb(path, options)
    has_suite2p_name = path.suffix == ".npy" and path.stem in suite2p.TRACES
    if options.onsets is not None:
        content = variables(path)
        if has_suite2p_name or suite2p.is_suite2p(path, content):
            return suite2p.read_suite2p(path, content, options)
    elif not options.axes and (has_suite2p_name or path.name == suite2p.EXPORT):
        _refuse_frames_as_channels(path, options)
    return None


def _refuse_frames_as_channels(path: Path, options: Options) -> None:
    if suite2p.is_suite2p(path, variables(path)):
        raise InputError(
            f"{path} holds suite2p's traces. Set {options.prefix}onsets to a table with the time "
            f"and the stimulus of each trial, and {options.prefix}window, as in [0,2]."
        )
