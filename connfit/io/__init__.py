"""Read a lab's own files: CSV, TSV, Excel, NumPy, MATLAB, HDF5 and NWB."""

from connfit.data.layer import Layer
from connfit.io.pairing import load_files
from connfit.io.reading import read_layer

__all__ = ["Layer", "load_files", "read_layer"]
