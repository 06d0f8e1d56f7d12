"""The parametric bootstrap test of k components against k + 1 (McLachlan, 1987)."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from .._base.parameters import check_integer, create_generator, make_parameter_error
from .._base.search import unwrap_search
from .._typing import Data, Floats, Seed
from .._warnings import WARNINGS_ENABLED
from ._bootstrap import run_resamples
from ._validation import check_frequency_weights

_FIXED_SIZE_PARAMETERS = ("weights_init", "means_init", "precisions_init", "weight_prior")


@dataclass(frozen=True, eq=False)
class LikelihoodRatioResult:
    """The result of `likelihood_ratio_test`.

    Attributes
    ----------
    statistic : float
        Twice the gain in total log-likelihood from one more component.
    pvalue : float
        At least ``1 / (n_resamples + 1)``. A small value is evidence for more than k components.
    null_distribution : ndarray of shape (n_resamples,)
        The statistic of each simulated data set.
    """

    statistic: float
    pvalue: float
    null_distribution: Floats = field(repr=False)


def likelihood_ratio_test(
    estimator: Any, X: Data, n_resamples: int = 199, random_state: Seed = None, *, sample_weight: Data = None
) -> LikelihoodRatioResult:
    """Test a mixture of k components against one of k + 1.

    The statistic has no chi-square distribution, so it is compared with those of data sets that are simulated from the
    fit of k components. They have the size and the missing values of X, and must fit in memory.

    Parameters
    ----------
    estimator : a mixture, or a fitted search for one
        Its `n_components` is k. It is cloned for each fit, and is not modified.
    X : array or data frame of shape (n_samples, n_features)
    n_resamples : int, default=199
    random_state : int, RandomState or Generator, optional
        The default is the estimator's own.
    sample_weight : array of shape (n_samples,), optional
        Weights count as repeated rows.

    Returns
    -------
    LikelihoodRatioResult

    Examples
    --------
    >>> from mixwell import GaussianMixture
    >>> X = np.random.default_rng(0).normal(size=(100, 1)) + [[0], [6]] * 50
    >>> likelihood_ratio_test(GaussianMixture(1), X, n_resamples=19, random_state=0).pvalue
    0.05
    """
    if not hasattr(estimator := unwrap_search(estimator), "_create_simulator"):
        raise make_parameter_error("estimator", estimator, "one of mixwell's mixtures")
    estimator._check_parameters()
    check_integer("n_resamples", n_resamples, 1)
    for name in _FIXED_SIZE_PARAMETERS:
        if getattr(estimator, name, None) is not None:
            raise ValueError(f"The estimator's {name!r} cannot fit both numbers of components. Leave it as None.")
    dataset = estimator._open_dataset(X, sample_weight=sample_weight)
    check_frequency_weights(dataset, "the likelihood ratio test")
    n_rows = round(dataset.total_weight)
    seed = int(create_generator(estimator.random_state if random_state is None else random_state).integers(2**63))

    def fit_both(rows: Data, weights: Data, generator: np.random.Generator, n_threads: int | None) -> tuple[Any, float]:
        """Return the smaller model, and the gain of the larger one in mean log-likelihood."""
        null, alternative = (
            clone(estimator)
            .set_params(n_components=k, random_state=int(generator.integers(2**63)), n_threads=n_threads, verbose=0)
            .fit(rows, sample_weight=weights)
            for k in (estimator.n_components, estimator.n_components + 1)
        )
        return null, max(0.0, alternative.score(rows, sample_weight=weights) - null.score(rows, sample_weight=weights))

    null_model, gain = fit_both(X, sample_weight, np.random.default_rng([0, seed]), estimator.n_threads)
    simulate, statistic = null_model._create_simulator(dataset), 2 * dataset.total_weight * gain
    null_distribution = np.empty(n_resamples)

    def simulate_statistic(index: int) -> None:
        generator = np.random.default_rng([index + 1, seed])
        with WARNINGS_ENABLED.set(False):  # they would refer to rows that the user does not have
            null_distribution[index] = 2 * n_rows * fit_both(simulate(n_rows, generator), None, generator, 1)[1]

    run_resamples(simulate_statistic, range(n_resamples), dataset, estimator.verbose)
    pvalue = (1 + int(np.count_nonzero(null_distribution >= statistic))) / (1 + n_resamples)
    return LikelihoodRatioResult(statistic, pvalue, null_distribution)
