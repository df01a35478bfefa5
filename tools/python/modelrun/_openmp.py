"""Chooses the process's OpenMP runtime. It must be imported before the extension is."""

import ctypes
import sys
from pathlib import Path

_RUNTIME = "libgomp.so.1"

# In a conda environment, MKL opens the environment's runtime by its path, whatever is loaded already, and a second copy
# of LLVM's aborts the process. Opening that one by name makes a wheel use it in place of the copy that it carries.
if Path(sys.base_prefix, "lib", _RUNTIME).exists():
    ctypes.CDLL(_RUNTIME)
