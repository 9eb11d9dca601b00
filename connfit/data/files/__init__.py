"""Read a lab's own files: CSV, TSV, Excel, NumPy, MATLAB, HDF5 and NWB."""

from connfit.data.files.pairing import load_files
from connfit.data.files.reading import read_layer
from connfit.data.layer import Layer

__all__ = ["Layer", "load_files", "read_layer"]
