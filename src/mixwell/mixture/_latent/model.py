"""What a fitted latent class mixture can do."""

import operator
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import DensityMixin

from ..._base.attributes import FittedAttribute, ModelAttribute, ReadOnlyAttribute, copy_float_list
from ..._base.estimator import row_wise
from ..._base.parameters import check_flag, check_integer, create_generator
from ..._data.categories import copy_categories
from ..._data.columns import ColumnReader
from ..._data.containers import is_dask
from ..._data.conversion import convert_dense
from ..._data.memory import check_sample_memory
from ..._data.opening import find_partition_source
from ..._data.partitioned import Converter
from ..._kernels import Output
from ..._parallel.executor import Block
from ..._stats.families.base import TableReader
from ..._stats.precision import Scores
from ..._stats.tables import SPARSE_FAMILIES, EncodedTable, run_e_step, sum_log_base_measure
from ..._summary.model import ClusteringModel, select_most_probable
from ..._typing import Array, Data, Floats, Seed
from .._criteria import derive_criteria
from .._sampling import draw_template_indices
from .._validation import check_frequency_weights
from .generation import assemble_table, draw_columns, find_replacements, iter_missing_rows, replace_values
from .state import LatentState
from .table import convert_table, encode_dataset


class LatentClassModel(DensityMixin, ClusteringModel[LatentState]):  # type: ignore[misc]
    families: Any
    random_state: Seed

    families_ = ReadOnlyAttribute[dict[Any, str]]("Fit with the parameter families instead.")
    n_parameters_ = ReadOnlyAttribute[int]("It follows from the other fitted attributes.")
    weights_ = ModelAttribute[Floats]()
    theta_ = ModelAttribute[Floats]()
    var_ = ModelAttribute[Floats]()
    categories_ = ModelAttribute[list[Array]](copy_categories)
    feature_log_prob_ = ModelAttribute[list[Floats]](copy_float_list)
    bernoulli_prob_ = ModelAttribute[Floats]()
    rates_ = ModelAttribute[Floats]()
    lognormal_theta_ = ModelAttribute[Floats]()
    lognormal_var_ = ModelAttribute[Floats]()
    multinomial_prob_ = ModelAttribute[Floats]()
    converged_ = FittedAttribute[bool]()
    n_iter_ = FittedAttribute[int]()
    history_ = FittedAttribute[Floats]()
    lower_bound_ = FittedAttribute[float]()
    lower_bounds_ = FittedAttribute[list[float]]()

    _state_type = LatentState
    _allow_nan = True

    @property
    def _accepts_sparse(self) -> bool:  # type: ignore[override]
        return isinstance(self.families, str) and self.families in SPARSE_FAMILIES

    @property
    def _trial_value(self) -> float:  # type: ignore[override]
        return 0.0 if {*self._get_state().column_families} <= {*SPARSE_FAMILIES} else np.nan

    @property
    def _converter(self) -> Converter[Any]:
        return partial(convert_table, self._accepts_sparse)

    @row_wise
    def predict(self, X: Data) -> Array:
        """Return the most probable component of each row, of shape (n_samples,)."""
        return self._predict(X, Output.LABELS)

    @row_wise
    def predict_proba(self, X: Data) -> Array:
        """Return the probability of each component given each row, of shape (n_samples, n_components)."""
        return self._predict(X, Output.PROBABILITIES)

    @row_wise
    def predict_log_proba(self, X: Data) -> Array:
        """Return the logarithm of `predict_proba`, which stays accurate where a probability underflows."""
        return self._predict(X, Output.LOG_PROBABILITIES)

    @row_wise
    def score_samples(self, X: Data) -> Array:
        """Return the log probability, or density, of the observed values of each row."""
        return self._predict(X, Output.LOG_DENSITIES)

    def score(self, X: Data, y: Data = None, sample_weight: Data = None) -> float:
        """Return the weighted mean of `score_samples`."""
        scores, dataset = self._sum_scores(X, sample_weight)
        return float(scores.log_likelihood / dataset.total_weight)

    def aic(self, X: Data, sample_weight: Data = None) -> float:
        """Return the Akaike information criterion on X; lower is better."""
        return self._compute_criteria(X, sample_weight)["aic"]

    def bic(self, X: Data, sample_weight: Data = None) -> float:
        """Return the Bayesian information criterion on X; lower is better. Weights count as repeated rows."""
        return self._compute_criteria(X, sample_weight)["bic"]

    def icl(self, X: Data, sample_weight: Data = None) -> float:
        """Return the integrated completed likelihood on X: the BIC, with a penalty for components that overlap."""
        return self._compute_criteria(X, sample_weight)["icl"]

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Data, Array]:
        """Draw rows from the mixture, in the order of their components.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, RandomState or Generator, optional
            The default is the estimator's own.

        Returns
        -------
        X : data frame or ndarray of shape (n_samples, n_features)
            A data frame if the model was fitted on one with column names.
        labels : ndarray of shape (n_samples,)
        """
        state = self._get_state()
        check_integer("n_samples", n_samples, 1)
        generator = create_generator(self.random_state if random_state is None else random_state)
        labels = _draw_labels(state, n_samples, generator)
        return assemble_table(draw_columns(state.model, labels, generator), state), labels

    def impute(self, X: Data, sample_posterior: bool = False, as_frame: bool = True, random_state: Seed = None) -> Data:
        """Return a copy of X in which each missing value is replaced, given the rest of its row.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        sample_posterior : bool, default=False
            Whether to draw the values. Otherwise a category is the most probable one, a measurement is its mean, and
            a count is its rounded mean.
        as_frame : bool, default=True
            Whether a data frame keeps its type, index and columns. Otherwise the result is an array.
        random_state : int, RandomState or Generator, optional
            With None, each call draws other values, as multiple imputation needs.

        Returns
        -------
        X_imputed : data frame or ndarray of shape (n_samples, n_features)
        """
        check_flag("sample_posterior", sample_posterior)
        check_flag("as_frame", as_frame)
        seed = int(create_generator(random_state).integers(2**63)) if sample_posterior else None
        if as_frame and is_dask(X) and hasattr(X, "columns"):
            impute = partial(_impute_partition, self._copy_for_partitions(), seed)
            return X.map_partitions(impute, meta=_widen_integers(X._meta, self._get_state()))
        if as_frame and find_partition_source(X) is None:
            return self._impute_table(X, seed)
        return self._impute_array(X, seed=seed)

    @row_wise
    def _impute_array(self, X: Data, seed: int | None) -> Array:
        state, table = self._get_state(), self._impute_table(X, seed)
        is_numeric = all(values.dtype.kind in "iuf" for values in state.categories)
        return np.asarray(table.toarray() if hasattr(table, "toarray") else table, float if is_numeric else object)

    def _impute_table(self, X: Data, seed: int | None) -> Data:
        state = self._get_state()
        reader = self._convert_rows(X, state)
        responsibilities = state.model.score(EncodedTable.from_reader(state.schema, reader), Output.PROBABILITIES)
        if not isinstance(reader, ColumnReader):
            return X.copy()
        # The checksum gives each partition its own random numbers.
        generator = None if seed is None else np.random.default_rng([seed, zlib.crc32(responsibilities.data)])
        return replace_values(X, find_replacements(reader, state.model, responsibilities, generator))

    def _predict(self, X: Data, output: Output) -> Array:
        state = self._get_state()
        return state.model.score(EncodedTable.from_reader(state.schema, self._convert_rows(X, state)), output)

    def _sum_scores(self, X: Data, sample_weight: Data) -> tuple[Scores, Any]:
        state = self._get_state()
        dataset = encode_dataset(self._open_dataset(X, None, sample_weight, state), state.schema, len(state.weights))
        expectation = run_e_step(dataset, state.model)
        log_likelihood = float(expectation.log_likelihood[0]) + sum_log_base_measure(dataset, state.schema)
        return Scores(log_likelihood, float(expectation.log_top_responsibility[0])), dataset

    def _compute_criteria(self, X: Data, sample_weight: Data) -> dict[str, float]:
        scores, dataset = self._sum_scores(X, sample_weight)
        check_frequency_weights(dataset, "a criterion")
        return derive_criteria(scores, self._get_state().n_parameters, dataset.total_weight)

    def _list_clusters(self) -> Array:
        return np.arange(len(self._get_state().weights))

    def _get_categories(self) -> dict[int, Array]:
        state = self._get_state()
        columns = [index for index, name in enumerate(state.column_families) if name == "categorical"]
        return dict(zip(columns, state.categories, strict=True))

    def _assign_clusters(self, dataset: TableReader) -> tuple[Array, Floats]:
        state = self._get_state()
        table, k = EncodedTable.from_reader(state.schema, dataset), len(state.weights)
        term, log_weights = state.model.create_term(table, Output.LABELS), state.model.values[0]
        indices, certainties = np.empty(table.n_rows, np.int32), np.empty(table.n_rows)

        def assign_block(block: Block) -> None:
            for start, stop in block.iter_tiles(k):
                scores = term(start, stop) + log_weights
                scores[scores.max(axis=1) == -np.inf] = log_weights
                indices[start:stop], certainties[start:stop] = select_most_probable(softmax(scores, axis=1))

        table.get_executor(k).map(assign_block)
        return indices, certainties

    def _create_simulator(self, dataset: Any) -> Callable[[int, np.random.Generator], Data]:
        """Return a function that draws a number of rows with the missing values of `dataset`."""
        state = self._get_state()
        masks, weights = zip(*dataset.map_reduce(_collect_missing_values, operator.add), strict=True)
        template = convert_dense(np.concatenate(masks))
        template = template if weights[0] is None else template.with_weights(np.concatenate(weights))

        def simulate_rows(n_rows: int, generator: np.random.Generator) -> Data:
            columns = draw_columns(state.model, _draw_labels(state, n_rows, generator), generator)
            is_missing = template.take(draw_template_indices(template, n_rows, generator)).T > 0
            return assemble_table([*map(_mask_values, columns, is_missing, strict=True)], state)

        return simulate_rows


def _draw_labels(state: LatentState, n_rows: int, generator: np.random.Generator) -> Array:
    check_sample_memory(n_rows, 2 * state.n_features_in + 1)
    weights = state.weights.astype(float)
    return np.arange(len(weights)).repeat(generator.multinomial(n_rows, weights / weights.sum()))


def _collect_missing_values(reader: TableReader) -> list[tuple[Array, Floats | None]]:
    if not isinstance(reader, ColumnReader):
        return [(np.zeros((reader.n_rows, reader.n_features), bool), reader.weights)]
    return [(np.stack([*iter_missing_rows(reader)], axis=1), reader.weights)]


def _mask_values(column: Array, is_missing: Array) -> Array:
    missing_value: Any = np.nan if column.dtype.kind in "iuf" else None
    return np.where(is_missing, missing_value, column) if is_missing.any() else column


def _widen_integers(frame: Any, state: LatentState) -> Any:
    """The dtypes of a Dask data frame cannot depend on which partitions have missing measurements."""
    return frame.astype(
        {
            name: float
            for (name, dtype), family in zip(frame.dtypes.items(), state.column_families, strict=True)
            if family in ("gaussian", "lognormal") and dtype.kind in "iu" and not isinstance(dtype, np.dtype)
        }
    )


def _impute_partition(model: LatentClassModel, seed: int | None, frame: Any) -> Any:
    return _widen_integers(model._impute_table(frame, seed) if len(frame) else frame, model._get_state())
