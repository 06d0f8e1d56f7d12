"""The weighted likelihood bootstrap (Newton and Raftery, 1994), for any model that can be refitted to weighted rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaincinv

from .._base.parameters import check_integer, check_number, create_generator
from .._base.progress import track_progress
from .._data.dataset import LocalDataset
from .._data.memory import check_memory
from .._parallel.blas import run_blas_tasks
from .._parallel.pool import Job, run_tasks
from .._typing import Array, Seed
from ._validation import check_frequency_weights

type Estimates = dict[Any, Any]  # each value is an array, a number, or another such dict

_MIN_THREADED_VALUES = 1 << 14  # of X; a fit to fewer holds the GIL most of the time


class Interval(NamedTuple):
    """Each bound has the attributes of `Bootstrap.standard_errors`."""

    lower: SimpleNamespace
    upper: SimpleNamespace


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """The sampling distribution of a mixture's parameters.

    Attributes
    ----------
    standard_errors : namespace
        An attribute for each parameter, such as `weights` and `means`, in the shape of the fitted attribute.
    resamples : namespace
        The same attributes, with a first axis over resamples.
    n_resamples : int
    """

    n_resamples: int
    resamples: SimpleNamespace = field(repr=False)

    @cached_property
    def standard_errors(self) -> SimpleNamespace:
        return self._reduce_resamples(partial(np.std, axis=0, ddof=1))

    def interval(self, confidence: float = 0.95) -> Interval:
        """Return the percentile interval of every parameter, as (lower, upper)."""
        check_number("confidence", confidence, maximum=1)
        # With Weibull's plotting positions, the expected coverage does not depend on n_resamples.
        quantile = partial(np.quantile, axis=0, method="weibull")
        return Interval(*(self._reduce_resamples(partial(quantile, q=0.5 + sign * confidence / 2)) for sign in (-1, 1)))

    def _reduce_resamples(self, reduce: Callable[[Array], Any]) -> SimpleNamespace:
        return SimpleNamespace(_map_estimates(reduce, vars(self.resamples)))


def run_bootstrap(
    dataset: Any, refit: Callable[[Any], Estimates], n_resamples: int, random_state: Seed, verbose: int = 0
) -> Bootstrap:
    """Call `refit` on `dataset` under `n_resamples` random weightings, from several threads.

    `refit` must start from the fitted parameters and keep the order of the components. Every resample includes every
    row, so none loses a component or a category. Partitioned resamples report the `total_weight` of `dataset`.
    """
    check_integer("n_resamples", n_resamples, 2)
    check_frequency_weights(dataset, "the bootstrap")
    seed = int(create_generator(random_state).integers(2**63))

    def refit_resample(index: int, n_threads: int | None) -> Estimates:
        return refit(dataset.map_partitions(partial(_reweight_partition, seed, index, n_threads)))

    first = refit_resample(0, dataset.n_threads if isinstance(dataset, LocalDataset) else 1)
    sizes: list[int] = []
    _map_estimates(lambda value: sizes.append(np.size(value)), first)
    check_memory(16.0 * n_resamples * sum(sizes), f"n_resamples={n_resamples:,}", "Use fewer.")
    resamples = _map_estimates(lambda value: np.full((n_resamples, *np.shape(value)), value, float), first)

    def store_resample(index: int) -> None:
        _map_estimates(lambda target, value: target.__setitem__(index, value), resamples, refit_resample(index, 1))

    run_resamples(store_resample, range(1, n_resamples), dataset, verbose)
    return Bootstrap(n_resamples, SimpleNamespace(resamples))


def run_resamples(function: Callable[[int], None], indices: range, dataset: Any, verbose: int) -> None:
    """Call `function` for each index: concurrently, unless a resample of `dataset` is small or is not in memory."""
    is_threaded = isinstance(dataset, LocalDataset) and dataset.n_rows * dataset.n_features >= _MIN_THREADED_VALUES
    with track_progress(verbose, "bootstrap", "resample") as report:

        def run_task(task_index: int, job: Job) -> None:
            function(indices[task_index])
            report(indices[task_index] + 1)

        if is_threaded:
            run_blas_tasks(run_task, len(indices), dataset.n_threads)
        else:
            run_tasks(run_task, len(indices), 1)


def _reweight_partition[Local: LocalDataset](seed: int, index: int, n_threads: int | None, partition: Local) -> Local:
    """A row of weight w gets a Gamma(w) weight, like the sum over w copies. It does not depend on the partitioning."""
    bit_generator = np.random.PCG64([seed, index]).advance(partition.first_row)
    fractions = np.random.Generator(bit_generator).random(partition.n_rows)
    weights = -np.log1p(-fractions)
    if (counts := partition.weights) is not None:
        weights[counts == 0] = 0
        is_general = (counts != 0) & (counts != 1)
        weights[is_general] = gammaincinv(counts[is_general], fractions[is_general])
    resample = partition.with_weights(weights)
    resample.n_threads = n_threads
    return resample


def _map_estimates(function: Callable[..., Any], *estimates: Any) -> Any:
    """Apply `function` to the corresponding arrays of dicts that have the same nested keys."""
    if not isinstance(estimates[0], dict):
        return function(*estimates)
    return {key: _map_estimates(function, *(each[key] for each in estimates)) for key in estimates[0]}
