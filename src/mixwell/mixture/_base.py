"""What a fitted Gaussian mixture can do, however it was estimated."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.base import DensityMixin

from .._base.attributes import ModelAttribute
from .._base.estimator import row_wise
from .._base.parameters import check_integer, create_generator
from .._data.conversion import FLOAT64
from .._data.in_memory import InMemoryDataset
from .._data.opening import retry_allowing_nan
from .._data.partitioned import NumericDataset
from .._data.sampling import collect_dataset
from .._kernels import Output
from .._stats.gaussians import estimate_scoring_cycles
from .._summary.model import ClusteringModel, assign_most_probable
from .._typing import Array, Data, Floats, Seed
from ._criteria import sum_scores
from ._noise import NOISE_LABEL, score_mixture
from ._sampling import draw_template_indices, sample_mixture
from ._state import MixtureState


class MixtureModel[State: MixtureState](DensityMixin, ClusteringModel[State]):  # type: ignore[misc]
    random_state: Seed

    weights_ = ModelAttribute[Array]()
    means_ = ModelAttribute[Array]()
    covariances_ = ModelAttribute[Array]()
    precisions_ = ModelAttribute[Array]()
    precisions_cholesky_ = ModelAttribute[Array]()

    @row_wise
    def predict(self, X: Data) -> Array:
        """Return the most probable component of each row.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Noise has the label -1.
        """
        return self._predict(X, Output.LABELS)

    @row_wise
    def predict_proba(self, X: Data) -> Array:
        """Return the probability of each component, given each row.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)

        Returns
        -------
        responsibilities : ndarray of shape (n_samples, n_components)
            Noise adds a last column.
        """
        return self._predict(X, Output.PROBABILITIES)

    @row_wise
    def predict_log_proba(self, X: Data) -> Array:
        """Return the logarithm of `predict_proba`, which stays accurate where a probability underflows.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)

        Returns
        -------
        log_responsibilities : ndarray of shape (n_samples, n_components)
        """
        return self._predict(X, Output.LOG_PROBABILITIES)

    @row_wise
    def score_samples(self, X: Data) -> Array:
        """Return the log density of each row.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)

        Returns
        -------
        log_densities : ndarray of shape (n_samples,)
        """
        return self._predict(X, Output.LOG_DENSITIES)

    def score(self, X: Data, y: Data = None, sample_weight: Data = None) -> float:
        """Return the mean log density of the rows.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        log_likelihood : float
        """
        state = self._get_state()
        dataset = self._open_dataset(X, sample_weight=sample_weight, state=state)
        scores = sum_scores(dataset, state.density, state.use_float32, self._allow_nan)
        return scores.log_likelihood / dataset.total_weight

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Array, Array]:
        """Draw rows from the mixture, in the order of their components.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, RandomState or Generator, optional
            The default is the estimator's own.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        labels : ndarray of shape (n_samples,)
            The component that each row came from.
        """
        state = self._get_state()
        check_integer("n_samples", n_samples, 1)
        generator = create_generator(self.random_state if random_state is None else random_state)
        return sample_mixture(state.weights.astype(float), state.gaussians, n_samples, generator, self.n_threads)

    def _create_simulator(self, dataset: NumericDataset) -> Callable[[int, np.random.Generator], Data]:
        """Return a function that draws a number of rows with the dtype and the missing values of `dataset`."""
        observed = collect_dataset(dataset.with_nan_allowed())
        is_missing = np.isnan(observed.read(0, observed.n_rows).copy())

        def simulate_rows(n_rows: int, generator: np.random.Generator) -> Array:
            rows = self.sample(n_rows, generator)[0].astype(dataset.dtype, copy=False)
            rows[is_missing[draw_template_indices(observed, n_rows, generator)]] = np.nan
            return rows

        return simulate_rows

    def _list_clusters(self) -> Array:
        gaussians = self._get_state().gaussians
        labels = np.arange(len(gaussians.means))
        return labels if gaussians.noise is None else np.append(labels, NOISE_LABEL)

    def _assign_clusters(self, dataset: InMemoryDataset) -> tuple[Array, Floats]:
        gaussians = self._get_state().gaussians
        cycles_per_row = estimate_scoring_cycles(gaussians.covariance_type, *gaussians.means.shape)
        return assign_most_probable(self, dataset, 50 + cycles_per_row)

    def _predict(self, X: Data, output: Output) -> Array:
        state = self._get_state()
        dataset = self._convert_rows(X, state)
        dtype = dataset.dtype if state.use_float32 or output == Output.IMPUTED else FLOAT64
        gaussians = state.density if output == Output.LOG_DENSITIES else state.gaussians
        score = partial(score_mixture, gaussians=gaussians, output=output, dtype=dtype, use_float32=state.use_float32)
        if output == Output.IMPUTED:
            return score(dataset.with_nan_allowed()).values
        return (retry_allowing_nan(score, dataset) if self._allow_nan else score(dataset)).values
