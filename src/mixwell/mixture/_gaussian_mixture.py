"""The GaussianMixture estimator: its parameters, and fitting."""

from functools import partial
from typing import Self

from .._base.features import check_features
from .._base.gaussian_parameters import check_covariances, check_weights
from .._base.parameters import check_array_parameter, check_flag, create_generator, make_parameter_error
from .._data.opening import retry_allowing_nan
from .._data.partitioned import NumericDataset
from .._serialization import serializable
from .._stats.covariance.regularization import VarianceFloor
from .._stats.covariance.types import COVARIANCE_TYPES
from .._typing import Data, Floats, Seed
from ..priors import Dirichlet, NormalInverseWishart
from ._clutter import sample_without_clutter
from ._estimator import EMEstimator
from ._fitting import Initialize, PosteriorModeFitter
from ._inference import PointEstimateMixture
from ._initialization import accumulate_observed_moments
from ._noise import find_bounds, merge_bounds
from ._ordering import sort_components
from ._state import GaussianMixtureState
from ._validation import (
    attach_known_components,
    check_training_size,
    has_known_rows,
    order_by_component,
    order_by_feature,
)


@serializable
class GaussianMixture(PointEstimateMixture, EMEstimator[GaussianMixtureState]):
    """A mixture of Gaussians, fitted by expectation-maximization. A NaN in X is a missing value.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : str, default="full"
        "full", "diag" or "spherical" gives each component its own covariance. "tied", "tied_diag" or
        "tied_spherical" gives them all the same one. mclust's 14 names are valid too: their letters tell whether the
        volume, the shape and the orientation are Equal, Variable or the Identity. They add "VEI", "EVI", "VEE",
        "EVE", "VVE", "EEV", "VEV" and "EVV".
    tol : float or "auto", default="auto"
        "auto" accelerates EM, and continues until the total log-likelihood is within about half a nat of the
        optimum (or 1e-5 per row, if that is more). A number runs plain EM until an iteration changes the mean
        log-likelihood by less than it.
    reg_covar : float or "auto", default="auto"
        A number is added to the diagonal of each covariance. "auto" instead raises only the variances that the
        data cannot resolve, as with constant or equal columns, to a floor that follows the units of the data.
    max_iter : int or "auto", default="auto"
        "auto" is 2,000, or 100 if `tol` is a number.
    n_init : int, default=1
        The number of initializations. The run with the highest likelihood is kept.
    init_params : str, default="auto"
        "auto" tries several initializations and split-and-merge moves on a sample, and continues the best.
        "kmeans" starts from the clusters of :class:`KMeans`, and "random" from random responsibilities.
        "k-means++" and "random_from_data" put narrow components on chosen rows. "identity" is the
        textbook initialization: distinct random rows as means, identity covariances and equal weights.
    weights_init : array of shape (n_components,), optional
    means_init : array of shape (n_components, n_features), optional
    precisions_init : array of the shape of `covariances_`, optional
    prior : None, "auto" or NormalInverseWishart, default=None
        A prior on each component's mean and covariance, for the posterior mode. "auto" is a weak one that
        is scaled to the data.
    weight_prior : Dirichlet, optional
        A prior on the weights, with `n_components` concentrations of at least 1.
    noise : bool, default=False
        Whether to add a component for outliers, which is uniform over the range of each column. Its label is -1, and
        it has the last column of `predict_proba`.
    random_state : int, RandomState or Generator, optional
    warm_start : bool, default=False
        Whether `fit` continues from the fitted attributes.
    verbose : int, default=0
        If not 0, show a progress bar.
    verbose_interval : int, default=10
        The minimum number of iterations between updates of the bar.
    n_threads : int, optional
        The default is the number of physical cores. The result does not depend on it.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        In falling order, unless initial values, `weight_prior` or `known_components` fix the order.
    means_ : ndarray of shape (n_components, n_features)
    covariances_ : ndarray
        With k components and d features, of shape (k, d, d) if "full", (k, d) if "diag" and (k,) if
        "spherical". The tied types have no first axis. "VEI" and "EVI" are stored like "diag", and the other six
        like "full".
    precisions_, precisions_cholesky_ : ndarrays of the same shape
        The inverse covariances, and upper-triangular U with ``U @ U.T`` equal to them. These five
        attributes are editable, and an edit of one of the last three updates the other two.
    n_parameters_ : int
        The number of free parameters, which the criteria use.
    noise_weight_ : float
        The weight that `weights_` leave for noise; 0 without it.
    noise_bounds_ : ndarray of shape (2, n_features)
        Each column's lower and upper limit for noise. Only with `noise=True`.
    converged_ : bool
    n_iter_ : int
    history_ : ndarray of shape (n_iter_,)
        The mean log-likelihood after each iteration; the last is ``score(X)``. With a prior, the log
        posterior for a unit of weight.
    lower_bounds_ : list of float
        The same, before each iteration.
    lower_bound_ : float
        The last of them.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X has column names that are strings.

    Examples
    --------
    >>> model = GaussianMixture(2, random_state=0).fit([[0.0], [2.0], [20.0], [22.0]])
    >>> sorted(model.means_.ravel().round(6).tolist()), model.covariances_.ravel().round(6).tolist()
    ([1.0, 21.0], [1.0, 1.0])
    """

    _state_type = GaussianMixtureState

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int | str = "auto",
        n_init: int = 1,
        init_params: str = "auto",
        weights_init: Data = None,
        means_init: Data = None,
        precisions_init: Data = None,
        prior: NormalInverseWishart | str | None = None,
        weight_prior: Dirichlet | None = None,
        noise: bool = False,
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
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.prior = prior
        self.weight_prior = weight_prior
        self.noise = noise
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_threads = n_threads

    def fit(self, X: Data, y: Data = None, sample_weight: Data = None, known_components: Data = None) -> Self:
        """Estimate the parameters.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts a row twice, and a row of weight 0 has no influence.
        known_components : array of shape (n_samples,), optional
            Each row's component, or -1 where it is unknown. `history_` then includes their likelihood.

        Returns
        -------
        self
        """
        self._check_parameters()
        previous = self._find_resumable_state("warm_start") if self.warm_start else None
        k = self._count_components(previous)
        dataset = self._open_training_dataset(X, sample_weight, known_components, k)
        check_training_size(dataset, COVARIANCE_TYPES[self.covariance_type], k)

        create_fitter = partial(self._create_fitter, covariance_type=self.covariance_type, k=k)
        state = retry_allowing_nan(partial(self._fit_best_run, create_fitter, previous=previous), dataset)
        self._finish_fit(self._order_components(state, previous, dataset, known_components))
        return self

    def partial_fit(self, X: Data, y: Data = None, sample_weight: Data = None, known_components: Data = None) -> Self:
        """Take one step of stepwise EM on a batch. The first call also initializes the parameters from it.

        Older batches are gradually forgotten, unless the stream is sorted by cluster. The
        parameters are those of `fit`, and `history_` has the last 1,000 batches' mean log-likelihoods before
        their steps.

        Returns
        -------
        self
        """
        self._check_parameters()
        previous = self._find_resumable_state("partial_fit")
        k = self._count_components(previous)
        dataset = self._open_training_dataset(X, sample_weight, known_components, k)
        if previous is None:
            check_training_size(dataset, COVARIANCE_TYPES[self.covariance_type], k)

        def fit_batch(dataset: NumericDataset) -> GaussianMixtureState:
            noise_bounds = None
            if self.noise and previous is not None and previous.noise_bounds is not None:
                check_features(previous, dataset, type(self).__name__)
                noise_bounds = merge_bounds(previous.noise_bounds, find_bounds(dataset))
            fitter = self._create_fitter(dataset, self.covariance_type, k, noise_bounds=noise_bounds)
            initialize = self._prepare_initialization(dataset, previous)[0]
            return fitter.with_floor_of(previous).run_stepwise_iteration(initialize, previous, self.random_state)

        self._set_state(
            self._order_components(retry_allowing_nan(fit_batch, dataset), previous, dataset, known_components)
        )
        return self

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_flag("noise", self.noise)
        if not isinstance(self.prior, NormalInverseWishart | None) and not (
            isinstance(self.prior, str) and self.prior == "auto"
        ):
            raise make_parameter_error("prior", self.prior, "a NormalInverseWishart", ["auto", None])
        if not isinstance(self.weight_prior, Dirichlet | None):
            raise make_parameter_error("weight_prior", self.weight_prior, "a Dirichlet", [None])

    def _open_training_dataset(self, X: Data, sample_weight: Data, known_components: Data, k: int) -> NumericDataset:
        dataset: NumericDataset = self._open_dataset(X, known_components, sample_weight)
        return dataset.map_partitions(partial(attach_known_components, k))

    def _create_fitter(
        self,
        dataset: NumericDataset,
        covariance_type: str,
        k: int,
        floor: VarianceFloor | None = None,
        noise_bounds: Floats | None = None,
    ) -> PosteriorModeFitter:
        resolved_type, options = COVARIANCE_TYPES[covariance_type], self._create_options()
        if self.noise and noise_bounds is None:
            noise_bounds = find_bounds(dataset)
        return PosteriorModeFitter(
            dataset, resolved_type, k, options, self.prior, self.weight_prior, floor, noise_bounds
        )

    def _find_resumable_state(self, subject: str) -> GaussianMixtureState | None:
        state = super()._find_resumable_state(subject)
        if state is not None and state.noise_bounds is not None and not self.noise:
            raise ValueError(f"{subject} requires noise to match the fitted model: got noise=False, expected True.")
        return state

    def _prepare_initialization(
        self, dataset: NumericDataset, previous: GaussianMixtureState | None
    ) -> tuple[Initialize, bool]:
        if not self.noise or previous is not None:
            return super()._prepare_initialization(dataset, previous)
        accumulate_observed_moments(dataset)  # rejects a column in which every value is missing
        sample = sample_without_clutter(dataset, self.n_components, create_generator(self.random_state))
        return super()._prepare_initialization(sample, None)

    def _order_components(
        self,
        state: GaussianMixtureState,
        previous: GaussianMixtureState | None,
        dataset: NumericDataset,
        known_components: Data,
    ) -> GaussianMixtureState:
        """Sort the components, unless an earlier fit or the user's arguments identify them by their indices."""
        arguments = previous, self.weights_init, self.means_init, self.precisions_init, self.weight_prior
        if any(argument is not None for argument in arguments):
            return state
        return (
            state
            if known_components is not None and dataset.map_reduce(has_known_rows, max)
            else sort_components(state)
        )

    def _get_fixed_initial_values(self, dataset: NumericDataset) -> dict[str, Floats]:
        covariance_type, k, d = COVARIANCE_TYPES[self.covariance_type], self.n_components, dataset.n_features
        values = {}
        if self.weights_init is not None:
            values["weights"] = check_weights("weights_init", order_by_component(self.weights_init), k)
        if self.means_init is not None:
            means = order_by_feature(order_by_component(self.means_init), dataset.feature_names)
            values["means"] = check_array_parameter("means_init", means, (k, d))
        if self.precisions_init is not None:
            precisions = self.precisions_init if covariance_type.tied else order_by_component(self.precisions_init)
            precisions = order_by_feature(precisions, dataset.feature_names)
            values["covariances"], values["precisions_cholesky"] = check_covariances(
                "precisions_init", precisions, covariance_type, k, d, inverse=True
            )
        return values
