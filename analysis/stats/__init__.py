"""Statistics, with no I/O. docs/explanation/comparing-arms.md gives the methods."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

ALPHA = 0.05
POWER = 0.8
