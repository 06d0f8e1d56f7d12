"""The BayesianGaussianMixture estimator."""

from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any, Self

import numpy as np

from .._base.attributes import ModelAttribute, ReadOnlyAttribute, copy_floats
from .._base.gaussian_parameters import check_covariances
from .._base.parameters import (
    check_array_parameter,
    check_option,
    check_positive,
    create_generator,
    make_parameter_error,
)
from .._data.partitioned import NumericDataset
from .._kernels import Scatter
from .._serialization import serializable
from .._stats.covariance.types import COVARIANCE_TYPES, CovarianceType
from .._stats.moments import accumulate_overall_moments
from .._typing import Data, Floats, Seed
from ._estimator import EMEstimator
from ._fitting import Initialize, VariationalFitter
from ._m_step import MStep
from ._ordering import sort_components
from ._parameters import MixtureParameters
from ._race import Race
from ._validation import check_frequency_weights, check_training_size, order_by_feature
from ._variational import VariationalMStep, VariationalPrior
from ._variational_prior import TIED_TYPE_BY_NDIM
from ._variational_state import VariationalState, copy_concentration

_MAX_TRIAL_ITERATIONS = 100
_MIN_RACE_GAIN = 0.03  # in nats for each row
_PRIOR_ADVICE = "Set the parameter of the same name, and fit again."


@serializable
class BayesianGaussianMixture(EMEstimator[VariationalState]):
    """A mixture of Gaussians with a variational posterior, which empties the components that it does not need.

    Parameters
    ----------
    n_components : int, default=1
        The maximum number of components.
    covariance_type, reg_covar, max_iter, n_init, init_params, random_state, warm_start
        As for :class:`GaussianMixture`.
    tol : float or "auto", default="auto"
        A number stops plain iterations when one changes the lower bound, summed over rows, by less than it.
        "auto" is as for :class:`GaussianMixture`.
    weight_concentration_prior_type : "dirichlet_process" or "dirichlet_distribution", default="dirichlet_process"
    weight_concentration_prior : float, optional
        The default is ``1 / n_components``. A lower value favors fewer components.
    mean_precision_prior : float, "auto" or None, default="auto"
        The weight of `mean_prior`, in rows. None is 1. "auto" is less where that would widen distant clusters,
        unless `mean_prior` is given.
    mean_prior : array of shape (n_features,), optional
        The default is the mean of X.
    degrees_of_freedom_prior : float, optional
        Above ``n_features - 1``. The default is `n_features`.
    covariance_prior : array, float, "auto" or None, default="auto"
        One covariance of the chosen type. None is that of X. "auto" is narrower where that would widen
        distant or tight clusters.
    verbose, verbose_interval, n_threads
        As for :class:`GaussianMixture`.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_, converged_, n_iter_
        As for :class:`GaussianMixture`.
    history_ : ndarray of shape (n_iter_,)
        The evidence lower bound, up to a constant, after each iteration.
    lower_bounds_, lower_bound_
        The same as a list, and the last of them.
    weight_concentration_ : ndarray of shape (n_components,), or two for a Dirichlet process
        `weights_` is its expectation, and an edit of either updates the other.
    mean_precision_ : ndarray of shape (n_components,)
    degrees_of_freedom_ : ndarray of shape (n_components,), or float if tied
    weight_concentration_prior_, mean_precision_prior_, mean_prior_, degrees_of_freedom_prior_, covariance_prior_
        The priors that were used. They are read-only.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(2000, 2)) + [[0, 0], [9, 9]] * 1000
    >>> int((BayesianGaussianMixture(n_components=6, random_state=0).fit(X).weights_ > 0.01).sum())
    2
    """

    weight_concentration_ = ModelAttribute[Any](copy_concentration)
    mean_precision_ = ModelAttribute[Floats]()
    degrees_of_freedom_ = ModelAttribute[Any](lambda value: copy_floats(value)[()])
    weight_concentration_prior_ = ReadOnlyAttribute[float](_PRIOR_ADVICE)
    mean_precision_prior_ = ReadOnlyAttribute[float](_PRIOR_ADVICE)
    mean_prior_ = ReadOnlyAttribute[Floats](_PRIOR_ADVICE)
    degrees_of_freedom_prior_ = ReadOnlyAttribute[float](_PRIOR_ADVICE)
    covariance_prior_ = ReadOnlyAttribute[Any](_PRIOR_ADVICE)

    _state_type = VariationalState

    def __init__(
        self,
        *,
        n_components: int = 1,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int | str = "auto",
        n_init: int = 1,
        init_params: str = "auto",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | str | None = "auto",
        mean_prior: Data = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Data = "auto",
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_threads = n_threads

    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Estimate the posterior.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        self
        """
        self._check_parameters()
        previous = self._find_resumable_state("warm_start") if self.warm_start else None
        covariance_type, k = COVARIANCE_TYPES[self.covariance_type], self._count_components(previous)
        dataset = self._open_dataset(X, sample_weight=sample_weight)
        check_training_size(dataset, covariance_type, k)
        check_frequency_weights(dataset, "a posterior")
        prior = self._create_prior(dataset, covariance_type, k)
        resumed = _resume_auto_priors(prior, previous)
        options = self._create_options()

        def create_fitter(dataset: NumericDataset) -> VariationalFitter:
            return VariationalFitter(dataset, covariance_type, k, options, resumed or prior, resumed is not None)

        state = self._fit_best_run(create_fitter, dataset, previous)
        self._finish_fit(sort_components(state) if previous is None else state)
        return self

    def _prepare_initialization(
        self, dataset: NumericDataset, previous: VariationalState | None
    ) -> tuple[Initialize, bool]:
        if previous is not None or self.init_params != "auto" or self.n_components == 1:
            return super()._prepare_initialization(dataset, previous)
        return partial(self._compare_initializations, dataset, create_generator(self.random_state)), True

    def _compare_initializations(
        self, dataset: NumericDataset, generator: np.random.Generator, m_step: MStep
    ) -> MixtureParameters:
        """Start from k-means clusters, unless the winner of a race reaches a clearly higher lower bound on a sample.

        The winner has the better clusters, but with too many components it is overfitted, and so is slow to empty them.
        """
        covariance_type, k = m_step.covariance_type, self.n_components
        race = Race(dataset, k, generator)
        sample = race.sample.create_dataset(race.sample.values, dataset.n_threads)
        starts = [race.compute_kmeans_moments(k, covariance_type), race.find_moments(k, covariance_type)]
        options = replace(self._create_options(), tol=None, verbose=0)
        options = replace(options, max_iter=min(options.max_iter, _MAX_TRIAL_ITERATIONS))
        fitter = VariationalFitter(
            sample, covariance_type, k, options, self._create_prior(sample, covariance_type, k), False
        )
        factor = sample.total_weight / dataset.total_weight
        runs = fitter.iter_runs(methodcaller("estimate_parameters", start.scale_weights(factor)) for start in starts)
        kmeans_bound, race_bound = (run.last.objective for run in runs)
        assert isinstance(m_step, VariationalMStep)
        m_step.race_winner = starts[1]
        return m_step.estimate_parameters(starts[race_bound > kmeans_bound + _MIN_RACE_GAIN * sample.n_rows])

    def _check_parameters(self) -> None:
        super()._check_parameters()
        unconstrained_names = [name for name, each in COVARIANCE_TYPES.items() if not each.is_constrained]
        check_option("covariance_type", self.covariance_type, unconstrained_names)
        prior_types = ("dirichlet_process", "dirichlet_distribution")
        check_option("weight_concentration_prior_type", self.weight_concentration_prior_type, prior_types)
        for name in ("weight_concentration_prior", "degrees_of_freedom_prior"):
            check_positive(name, getattr(self, name), also=[None])
        check_positive("mean_precision_prior", self.mean_precision_prior, also=["auto", None])
        if isinstance(self.covariance_prior, str) and self.covariance_prior != "auto":
            raise make_parameter_error("covariance_prior", self.covariance_prior, "a covariance", ["auto", None])

    def _create_prior(self, dataset: NumericDataset, covariance_type: CovarianceType, k: int) -> VariationalPrior:
        """The "auto" priors start as scikit-learn's, and the fitter limits them."""
        d, tied_type = dataset.n_features, TIED_TYPE_BY_NDIM[covariance_type.storage.ndim]
        degrees_of_freedom = self.degrees_of_freedom_prior or d
        if degrees_of_freedom <= d - 1:
            raise ValueError(
                f"The parameter 'degrees_of_freedom_prior' should be greater than {d - 1}, but got "
                f"{degrees_of_freedom:.3f}."
            )
        names, mean, covariance = dataset.feature_names, None, None
        if self.mean_prior is not None:
            mean = check_array_parameter("mean_prior", order_by_feature(self.mean_prior, names), (d,))
        if not isinstance(self.covariance_prior, str | None):
            requested = order_by_feature(self.covariance_prior, names)
            covariance = check_covariances("covariance_prior", requested, tied_type, 1, d)[0]
        if mean is None or covariance is None:
            overall = accumulate_overall_moments(
                dataset, tied_type.scatter if covariance is None else Scatter.PER_FEATURE
            )
            mean = overall.mean[0] if mean is None else mean
            if covariance is None:
                covariance = tied_type.estimate(overall) * (dataset.total_weight / (dataset.total_weight - 1))
        mean_precision = self.mean_precision_prior
        return VariationalPrior(
            stick_breaking=self.weight_concentration_prior_type == "dirichlet_process",
            concentration=self.weight_concentration_prior or 1 / k,
            mean_precision=1.0 if isinstance(mean_precision, str | None) else mean_precision,
            mean=mean,
            degrees_of_freedom=degrees_of_freedom,
            covariance=covariance,
            is_mean_precision_auto=isinstance(mean_precision, str) and self.mean_prior is None,
            is_covariance_auto=isinstance(self.covariance_prior, str),
        )


def _resume_auto_priors(prior: VariationalPrior, previous: VariationalState | None) -> VariationalPrior | None:
    """Return `prior` with the "auto" values of the fit that a warm start resumes, or None if there are none."""
    if previous is None or previous.mean_precision_prior is None or previous.covariance_prior is None:
        return None
    covariance = np.asarray(previous.covariance_prior, np.float64)[None]
    if covariance.shape != prior.covariance.shape:  # an edit has changed the number of features
        return None
    return replace(
        prior,
        mean_precision=previous.mean_precision_prior if prior.is_mean_precision_auto else prior.mean_precision,
        covariance=covariance if prior.is_covariance_auto else prior.covariance,
    )
