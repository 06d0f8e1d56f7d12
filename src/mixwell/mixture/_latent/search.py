"""The LatentClassSearch estimator."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import DensityMixin

from ..._base.features import index_families
from ..._base.parameters import create_generator
from ..._base.search import Candidate, ModelSearch, SearchState, delegate, limit_counts, parse_counts
from ..._data.errors import describe_column
from ..._serialization import serializable
from ..._stats.families.schema import find_columns
from ..._stats.precision import Scores
from ..._stats.tables import EncodedTable
from ..._typing import Array, Data, Seed
from ..._warnings import emit_warning
from .._convergence import warn_not_converged
from .._criteria import CRITERIA, derive_criteria
from .._validation import check_frequency_weights
from .estimator import LatentClassMixture
from .fitting import LatentFitter

_MIN_REPORTED_CATEGORIES, _MIN_ROWS_PER_CATEGORY = 50, 20


class LatentSearchState(SearchState):
    model_types: ClassVar = (LatentClassMixture,)


@serializable
class LatentClassSearch(DensityMixin, ModelSearch[LatentClassMixture]):  # type: ignore[misc]
    """Chooses the number of components of a :class:`LatentClassMixture`.

    Parameters
    ----------
    estimator : LatentClassMixture, optional
        A template for the other parameters, such as `families` and `alpha`.
    n_components : int or sequence of int, default=(1, 2, ..., 9)
        Counts above the number of rows are left out.
    criterion : "bic", "aic" or "icl", default="bic"
    random_state : int, RandomState or Generator, optional
        The default is the template's.
    verbose : int, default=0
        If not 0, show a progress bar.
    n_threads : int, optional
        The default is the template's.

    Attributes
    ----------
    best_estimator_ : LatentClassMixture
        The methods of the search call it, and so follow any edit of it.
    best_criterion_ : float
        Lower is better.
    best_params_ : dict
    results_ : dict of ndarrays
        Columns for a data frame, with a row for each candidate: n_components, criterion, bic, aic, icl,
        log_likelihood, n_parameters, converged and degenerate. A candidate is degenerate if a component has collapsed
        onto a few equal measurements, and its criteria are then NaN.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = [["red", "small", True], ["blue", "large", False]] * 20
    >>> LatentClassSearch(n_components=[1, 2, 3], random_state=0).fit(X).best_params_
    {'n_components': 2}
    """

    _state_type = LatentSearchState
    _grid_parameters = ("n_components",)
    _criteria = CRITERIA
    _allow_nan = True

    def __init__(
        self,
        estimator: LatentClassMixture | None = None,
        n_components: int | Iterable[int] = tuple(range(1, 10)),
        criterion: str = "bic",
        random_state: Seed = None,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_components = n_components
        self.criterion = criterion
        self.random_state = random_state
        self.verbose = verbose
        self.n_threads = n_threads

    @property
    def _accepts_sparse(self) -> bool:  # type: ignore[override]
        return isinstance(self.estimator, LatentClassMixture) and self.estimator._accepts_sparse

    def fit(self, X: Data, y: Data = None, sample_weight: Data = None, known_components: Data = None) -> Self:
        """Fit every candidate, and keep the best. The parameters are those of :meth:`LatentClassMixture.fit`.

        Returns
        -------
        self
        """
        self._check_parameters()
        template, requested = self._create_template(warm_start=False), parse_counts("n_components", self.n_components)
        fitter = template._create_fitter(X, sample_weight, known_components, limit_counts(requested, 1)[0])
        check_frequency_weights(fitter.dataset, "a criterion")
        _warn_high_cardinality(fitter, index_families(template.families, fitter.dataset))
        seed = int(create_generator(template.random_state).integers(2**63))
        n_threads = template.n_threads if isinstance(fitter.dataset, EncodedTable) else 1
        counts = limit_counts(requested, fitter.dataset.n_rows)
        rows, best = self._evaluate_candidates(partial(_iter_candidates, fitter, seed), counts, n_threads)
        if best is None:
            raise ValueError("Every candidate has a component that collapsed onto a few rows. Use fewer components.")
        warn_not_converged(best.row["converged"], fitter.options.max_iter)
        self._finish_search(template, rows, best)
        return self

    def fit_predict(self, X: Data, y: Data = None, sample_weight: Data = None, known_components: Data = None) -> Array:
        """Fit, and return the most probable component of each row of X under the best model."""
        return self.fit(X, None, sample_weight, known_components).predict(X)

    predict = delegate(LatentClassMixture.predict)
    predict_proba = delegate(LatentClassMixture.predict_proba)
    predict_log_proba = delegate(LatentClassMixture.predict_log_proba)
    score_samples = delegate(LatentClassMixture.score_samples)
    score = delegate(LatentClassMixture.score)
    aic = delegate(LatentClassMixture.aic)
    bic = delegate(LatentClassMixture.bic)
    icl = delegate(LatentClassMixture.icl)
    impute = delegate(LatentClassMixture.impute)
    sample = delegate(LatentClassMixture.sample)
    bootstrap = delegate(LatentClassMixture.bootstrap)
    summary = delegate(LatentClassMixture.summary)


def _warn_high_cardinality(fitter: LatentFitter, requested: dict[int, str]) -> None:
    """Each category costs a parameter in each component, which can outweigh the evidence of all other columns."""
    dataset, schema = fitter.dataset, fitter.schema
    min_count = max(_MIN_REPORTED_CATEGORIES, dataset.total_weight / _MIN_ROWS_PER_CATEGORY)
    for index, values in zip(find_columns(schema.column_families, "categorical"), schema.categories, strict=True):
        if len(values) >= min_count and index not in requested:
            emit_warning(
                f"In X, {describe_column(dataset.feature_names, index)} has {len(values):,} categories in "
                f"{dataset.total_weight:,.0f} rows. Their parameters may make the criterion select too few components. "
                "Merge its rare categories, drop the column, or name it in families."
            )


def _iter_candidates(fitter: LatentFitter, seed: int, k: int) -> Iterator[Candidate]:
    run, n_parameters = fitter.fit(k, np.random.default_rng([k, seed])), fitter.schema.count_parameters(k)
    expectation, problem = run.last.after.source, run.problem
    assert expectation is not None
    log_likelihood = float(expectation.log_likelihood[0]) + problem.log_base_measure
    scores = Scores(log_likelihood, float(expectation.log_top_responsibility[0]))
    criteria: dict[str, Any] = derive_criteria(scores, n_parameters, fitter.dataset.total_weight)
    if is_degenerate := k > 1 and bool(problem.find_collapsed(run.last.before)[0]):
        criteria = dict.fromkeys(criteria, np.nan)
    row = {"n_components": k, **criteria, "n_parameters": n_parameters}
    yield Candidate(row | {"converged": run.converged, "degenerate": is_degenerate}, partial(fitter.create_state, run))
