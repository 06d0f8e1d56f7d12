"""Turns the `init` parameter into a function that returns initial centers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._data.conversion import convert_floats
from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._typing import Data, Floats
from ._annealing import INITIALIZATION_ONLY
from ._approximate import train_approximately
from ._fit import Initializer
from ._metric import normalize_centers
from ._seeding import choose_seeds, draw_row_indices


def create_initializer(
    init: Any,
    n_clusters: int,
    X: Data,
    dataset: NumericDataset,
    get_sample: Callable[[], InMemoryDataset],
    generator: np.random.Generator,
) -> Initializer | None:
    """Return None for "auto" and "k-means++". `X` is the user's form of `dataset`, or None if there is none."""
    if not isinstance(init, str) and not callable(init):
        return lambda: _check_initial_centers(init, n_clusters, dataset)
    if init in ("auto", "k-means++"):
        return None
    sample = get_sample()
    if init == "hierarchical":
        return lambda: _initialize_hierarchically(sample, n_clusters, generator)
    if isinstance(init, str):
        return lambda: sample.take(draw_row_indices(sample, n_clusters, generator))
    is_plain = sample is dataset and (type(X) is np.ndarray or sparse.issparse(X))
    rows = X if is_plain else sample.extract(np.arange(sample.n_rows))
    rows = check_array(rows, accept_sparse="csr", dtype=sample.dtype, input_name="X")
    if isinstance(rows, np.ndarray):
        rows = rows.view()
        rows.flags.writeable = False
    random_state = np.random.RandomState(generator.integers(2**32))
    return lambda: _check_initial_centers(init(rows, n_clusters, random_state=random_state), n_clusters, sample)


def _initialize_hierarchically(sample: InMemoryDataset, n_clusters: int, generator: np.random.Generator) -> Floats:
    trained = train_approximately(sample, n_clusters, generator, INITIALIZATION_ONLY)
    return choose_seeds(sample, n_clusters, generator)[0] if trained is None else trained.centers


def _check_initial_centers(values: Data, n_clusters: int, dataset: NumericDataset) -> Floats:
    centers = convert_floats(values.toarray() if sparse.issparse(values) else values, "init").copy()
    message = f"The shape of the initial centers {centers.shape} does not match the number of"
    if centers.ndim != 2 or len(centers) != n_clusters:
        raise ValueError(f"{message} clusters {n_clusters}.")
    if centers.shape[1] != dataset.n_features:
        raise ValueError(f"{message} features of the data {dataset.n_features}.")
    if np.abs(centers).max() > np.finfo(dataset.dtype).max:
        raise ValueError(f"The initial centers are too large for {dataset.dtype}, the type of X.")
    return normalize_centers(centers) if dataset.unit_length else centers
