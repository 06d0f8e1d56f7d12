"""Type aliases shared by the whole package."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[Any]  # float64, which NumPy's own annotations do not preserve reliably enough to check
type Data = Any  # an array, nested lists, a data frame or a sparse matrix
type Seed = int | np.random.RandomState | np.random.Generator | None
type Merge[Result] = Callable[[Result, Result], Result]
