"""Read a lab's own files: a file in, a layer out.

Reading goes through four stages, and no stage knows a later one:

1. A format's module opens the file. ``delimited`` and ``excel`` give the cells of a table
   (``grid``, ``table``); ``npy``, ``matlab`` and ``hdf5`` give variables (``variable``).
   ``formats`` registers each under its endings.
2. The guesser, ``guess_tables`` and ``guess_arrays``, fills in the options that the file leaves
   beyond doubt, and asks about the others.
3. ``tables`` and ``arrays`` follow the options, and ``assembly`` places the values as
   trials × stimuli × channels. Recordings over time take the way through ``tools``,
   ``timeseries`` and ``recording`` instead.
4. ``reading`` checks each file (``checks``, ``matrices``), ``population`` joins several into
   one layer, and ``pairing`` makes a data set of two layers.

``survey`` serves ``connfit inspect``: it has the guesser propose likely options too, with the help
of ``guess_roles``, and tries them.
"""

from connfit.io.pairing import load_files
from connfit.io.reading import read_layer

__all__ = ["load_files", "read_layer"]
