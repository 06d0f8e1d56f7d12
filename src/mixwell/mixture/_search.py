"""The GaussianMixtureSearch estimator."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import ClassVar, Self

from sklearn.base import DensityMixin

from .._base.attributes import DerivedAttribute
from .._base.parameters import check_integer, check_option, create_generator
from .._base.search import (
    Candidate,
    ModelSearch,
    Row,
    SearchState,
    convert_to_sequence,
    delegate,
    limit_counts,
    parse_counts,
)
from .._data.errors import describe_column
from .._data.opening import retry_allowing_nan
from .._data.partitioned import NumericDataset
from .._serialization import serializable
from .._stats.covariance.types import COVARIANCE_NAMES, COVARIANCE_TYPES
from .._typing import Array, Data, Seed
from .._warnings import emit_warning
from ._candidates import CandidateGrid
from ._criteria import CRITERIA
from ._gaussian_mixture import GaussianMixture
from ._validation import check_frequency_weights, check_training_size, find_max_known_component

_MIN_REPORTED_FRACTION = 0.05  # of all starts, that must collapse in one column for a warning


class GaussianSearchState(SearchState):
    model_types: ClassVar = (GaussianMixture,)

    @property
    def n_parameters(self) -> int:
        return self.best_estimator.n_parameters_


@serializable
class GaussianMixtureSearch(DensityMixin, ModelSearch[GaussianMixture]):  # type: ignore[misc]
    """Chooses the number of components and the covariance type of a :class:`GaussianMixture`.

    A run in which some component collapses onto repeated values has an arbitrarily high likelihood. Such
    degenerate runs are counted in `results_` and never selected.

    Parameters
    ----------
    estimator : GaussianMixture, optional
        A template for the other parameters, such as `noise`, `prior` and `tol`.
    n_components : int or sequence of int, default=(1, 2, ..., 9)
        Counts above the number of rows are left out.
    covariance_types : str or sequence of str, default=all 14
        Each is a name that :class:`GaussianMixture` takes.
    criterion : "bic", "aic" or "icl", default="bic"
    n_init : int, default=5
        The number of initial partitions for each count. The leading candidates get further starts.
    random_state : int, RandomState or Generator, optional
        The default is the template's.
    verbose : int, default=0
        If not 0, show a progress bar.
    n_threads : int, optional
        The default is the template's.

    Attributes
    ----------
    best_estimator_ : GaussianMixture
        The methods of the search call it, and so follow any edit of it.
    best_criterion_ : float
        Lower is better.
    best_params_ : dict
    results_ : dict of ndarrays
        Columns for a data frame, with a row for each candidate: n_components, covariance_type, criterion,
        bic, aic, icl, log_likelihood, n_parameters, converged, n_degenerate_starts and degenerate. A
        candidate is degenerate if all its runs were, and its criteria are then NaN.
    n_parameters_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(400, 2)) + [[0, 0], [9, 9]] * 200
    >>> GaussianMixtureSearch(n_components=[1, 2, 3], random_state=0).fit(X).best_params_
    {'n_components': 2, 'covariance_type': 'tied_spherical'}
    """

    n_parameters_ = DerivedAttribute[int]()

    _state_type = GaussianSearchState
    _grid_parameters = ("n_components", "covariance_type")
    _criteria = CRITERIA
    _fixed_size_parameters = ("weights_init", "means_init", "precisions_init")
    _allow_nan = True

    def __init__(
        self,
        estimator: GaussianMixture | None = None,
        n_components: int | Iterable[int] = tuple(range(1, 10)),
        covariance_types: str | Iterable[str] = COVARIANCE_NAMES,
        criterion: str = "bic",
        n_init: int = 5,
        random_state: Seed = None,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_components = n_components
        self.covariance_types = covariance_types
        self.criterion = criterion
        self.n_init = n_init
        self.random_state = random_state
        self.verbose = verbose
        self.n_threads = n_threads

    def fit(self, X: Data, y: Data = None, sample_weight: Data = None, known_components: Data = None) -> Self:
        """Fit every candidate, and keep the best.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
            NaN is a missing value.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
        known_components : array of shape (n_samples,), optional
            Each row's component, or -1 where it is unknown. Counts that lack one of these components are left out.

        Returns
        -------
        self
        """
        self._check_parameters()
        template = self._create_template(n_init=self.n_init, warm_start=False)
        requested_counts, covariance_types = parse_counts("n_components", self.n_components), self._parse_types()
        max_count = (
            max(requested_counts[0], requested_counts[-1])
            if isinstance(requested_counts, range)
            else max(requested_counts)
        )
        dataset = template._open_training_dataset(X, sample_weight, known_components, max_count)
        check_frequency_weights(dataset, "a criterion")
        counts = limit_counts(requested_counts, dataset.n_rows)
        if known_components is not None:
            max_known = dataset.map_reduce(find_max_known_component, max)
            counts = [count for count in counts if count > max_known] or [max_known + 1]
        largest_type = max(
            map(COVARIANCE_TYPES.__getitem__, covariance_types), key=lambda each: (each.storage.ndim, not each.tied)
        )
        check_training_size(dataset, largest_type, max(counts))
        rows, best, degenerate_columns = retry_allowing_nan(
            lambda dataset: self._search_grid(dataset, template, counts, covariance_types), dataset
        )

        column, collapse_count = (degenerate_columns.most_common(1) or [(0, 0)])[0]
        advice = 'Use fewer components, or prior="auto".'
        if collapse_count:
            name = describe_column(dataset.feature_names, column)
            advice = f'Components collapse onto repeated values of {name}. Drop it, or use prior="auto".'
        if best is None:
            raise ValueError(f"Every start of every candidate was degenerate. {advice}")
        if collapse_count >= max(2, _MIN_REPORTED_FRACTION * self.n_init * len(rows)):
            n_degenerate = sum(row["n_degenerate_starts"] for row in rows)
            emit_warning(f"{n_degenerate} starts were degenerate, and were excluded. {advice}")
        assert best.create_state is not None
        order = partial(template._order_components, previous=None, dataset=dataset, known_components=known_components)
        self._finish_search(template, rows, Candidate(best.row, partial(order, best.create_state())))
        return self

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_init", self.n_init, 1)

    def _parse_types(self) -> list[str]:
        covariance_types = convert_to_sequence("covariance_types", self.covariance_types)
        for covariance_type in covariance_types:
            check_option("covariance_types", covariance_type, COVARIANCE_TYPES)
        names: dict[str, str] = {}
        for name in map(str, covariance_types):
            names.setdefault(COVARIANCE_TYPES[name].model, name)
        return list(names.values())

    def _search_grid(
        self, dataset: NumericDataset, template: GaussianMixture, counts: list[int], covariance_types: list[str]
    ) -> tuple[list[Row], Candidate | None, Counter[int]]:
        """Return the rows of `results_`, the best candidate, and how many runs collapsed in each column."""
        generator = create_generator(template.random_state)
        grid = CandidateGrid(dataset, template, counts, covariance_types, self.criterion, generator)
        rows, best = self._evaluate_candidates(grid.iter_candidates, counts)
        if grid.is_outdated:
            grid.degenerate_columns.clear()
            rows, best = self._evaluate_candidates(grid.iter_candidates, counts)
        return rows, best, grid.degenerate_columns

    def fit_predict(self, X: Data, y: Data = None, sample_weight: Data = None, known_components: Data = None) -> Array:
        """Fit, and return the most probable component of each row of X under the best model."""
        return self.fit(X, sample_weight=sample_weight, known_components=known_components).predict(X)

    predict = delegate(GaussianMixture.predict)
    predict_proba = delegate(GaussianMixture.predict_proba)
    score_samples = delegate(GaussianMixture.score_samples)
    score = delegate(GaussianMixture.score)
    impute = delegate(GaussianMixture.impute)
    sample = delegate(GaussianMixture.sample)
    predict_log_proba = delegate(GaussianMixture.predict_log_proba)
    tail_probability = delegate(GaussianMixture.tail_probability)
    bootstrap = delegate(GaussianMixture.bootstrap)
    adapt = delegate(GaussianMixture.adapt)
    summary = delegate(GaussianMixture.summary)
