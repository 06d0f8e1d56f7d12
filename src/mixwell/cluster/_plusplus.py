"""The k-means++ initialization as a function."""

from .._base.parameters import check_integer, create_generator
from .._data.conversion import convert_dense_or_sparse
from .._data.opening import open_dataset
from .._typing import Array, Data, Seed
from ._sample import draw_initialization_sample
from ._seeding import check_enough_rows, choose_seeds


def kmeans_plusplus(
    X: Data,
    n_clusters: int,
    *,
    sample_weight: Data = None,
    x_squared_norms: Data = None,
    random_state: Seed = None,
    n_local_trials: int | None = None,
    n_threads: int | None = None,
) -> tuple[Array, Array]:
    """Choose rows of X as initial centers, by greedy k-means++.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_samples, n_features)
    n_clusters : int
    sample_weight : array of shape (n_samples,), optional
    x_squared_norms : array of shape (n_samples,), optional
        Accepted as in scikit-learn, and not needed.
    random_state : int, RandomState or Generator, optional
    n_local_trials : int, optional
        Candidates for each center, of which the one that lowers the inertia most is kept.
        The default is ``2 + int(log(n_clusters))``, and 1 gives plain k-means++.
    n_threads : int, optional
        The default is the number of physical cores.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    indices : ndarray of shape (n_clusters,)
        The rows that were chosen.

    Examples
    --------
    >>> centers, indices = kmeans_plusplus([[0.0], [0.0], [9.0]], 2, random_state=0)
    >>> sorted(centers.ravel().tolist())
    [0.0, 9.0]
    """
    check_integer("n_clusters", n_clusters, 1)
    check_integer("n_local_trials", n_local_trials, 1, also=[None])
    check_integer("n_threads", n_threads, 1, also=[None])
    dataset = open_dataset(convert_dense_or_sparse, X, None, sample_weight, n_threads)
    check_enough_rows(dataset, n_clusters)
    if x_squared_norms is not None and len(x_squared_norms) != dataset.n_rows:
        raise ValueError(
            f"The length of x_squared_norms {len(x_squared_norms)} should be equal to the length of "
            f"n_samples {dataset.n_rows}."
        )
    generator = create_generator(random_state)
    sample, sample_indices = draw_initialization_sample(dataset, n_clusters, generator)
    centers, indices = choose_seeds(sample, n_clusters, generator, n_local_trials)
    return centers.astype(dataset.dtype, copy=False), indices if sample_indices is None else sample_indices[indices]
