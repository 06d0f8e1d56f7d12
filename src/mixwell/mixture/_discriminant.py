"""The MixtureDiscriminantAnalysis estimator."""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from .._base.attributes import FittedAttribute, ModelAttribute
from .._base.classifier import ClassifierState, ClassPredictor, Fields
from .._base.parameters import check_integer, check_option, create_generator
from .._base.probabilities import check_priors, estimate_class_priors
from .._base.progress import track_progress
from .._data.conversion import check_max_weight
from .._data.in_memory import InMemoryDataset
from .._data.lookup import check_class_spellings
from .._data.opening import retry_allowing_nan
from .._kernels import Output
from .._serialization import serializable
from .._stats.classes import ClassSummary, create_summary
from .._stats.covariance.types import COVARIANCE_TYPES
from .._stats.linear import score_terms
from .._stats.scoring import create_density_term
from .._typing import Array, Data, Seed
from ._class_mixtures import ClassMixtureFitter
from ._gaussian_mixture import GaussianMixture


@dataclass(frozen=True, kw_only=True, eq=False)
class MixtureDiscriminantState(ClassifierState):
    """Each mixture has its own state, so the classifier follows any edit of it."""

    priors: Array
    mixtures: list[GaussianMixture]

    shapes: ClassVar = ClassifierState.shapes | {"priors": "k", "mixtures": "k"}

    def validate(self) -> None:
        super().validate()
        check_priors("priors_", self.priors)
        self._check_mixtures()

    def _check_mixtures(self) -> None:
        if len(self.mixtures) != len(self.classes):
            raise ValueError(f"mixtures_ has {len(self.mixtures)} entries, but there are {len(self.classes)} classes.")
        for index, mixture in enumerate(self.mixtures):
            state = mixture._find_state() if isinstance(mixture, GaussianMixture) else None
            if state is None or state.n_features_in != self.n_features_in or state.noise_bounds is not None:
                raise ValueError(
                    f"mixtures_[{index}] must be a fitted GaussianMixture over {self.n_features_in} features, "
                    "without noise."
                )

    def score(self, dataset: InMemoryDataset, output: Output) -> Array:
        self._check_mixtures()  # the list may have been edited in place
        mixtures = [mixture._get_state().gaussians for mixture in self.mixtures]
        log_priors = self.compute_log_priors(self.priors)

        def score_rows(dataset: InMemoryDataset) -> Array:
            return score_terms(dataset, [create_density_term(dataset, mixtures)], log_priors, output, False)

        return retry_allowing_nan(score_rows, dataset)

    def strip_for_prediction(self) -> Self:
        return replace(super().strip_for_prediction(), mixtures=[each._copy_for_partitions() for each in self.mixtures])


@serializable
class MixtureDiscriminantAnalysis(ClassPredictor[MixtureDiscriminantState]):
    """A classifier with a Gaussian mixture for each class. A NaN in X is a missing value.

    A class with few rows, or with constant or collinear columns, is regularized as in
    :class:`QuadraticDiscriminantAnalysis`.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number for each class. "auto" selects up to 5 by BIC. A class gets fewer than a given number if that
        many collapse onto its rows.
    covariance_type : str, default="auto"
        One of :class:`GaussianMixture`'s. "auto" selects it for each class by BIC.
    priors : array of shape (n_classes,), optional
        Fixed class probabilities. The default is the class frequencies.
    random_state : int, RandomState or Generator, optional
    verbose : int, default=0
        If not 0, show a progress bar.
    n_threads : int, optional
        The default is the number of physical cores. The result does not depend on it.

    Attributes
    ----------
    classes_, priors_ : ndarrays of shape (n_classes,)
    mixtures_ : list of GaussianMixture
        One for each class. Predictions follow any edit of them.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X has column names that are strings.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(150, 1)) + [[-9], [0], [9]] * 50
    >>> model = MixtureDiscriminantAnalysis(random_state=0).fit(X, ["outer", "inner", "outer"] * 50)
    >>> [mixture.n_components for mixture in model.mixtures_], model.predict([[8]]).tolist()
    ([1, 2], ['outer'])
    """

    priors_ = ModelAttribute[Array]()
    mixtures_ = FittedAttribute[list[GaussianMixture]]()

    _state_type = MixtureDiscriminantState
    _allow_nan = True

    def __init__(
        self,
        n_components: int | str = "auto",
        covariance_type: str = "auto",
        *,
        priors: Data = None,
        random_state: Seed = None,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.priors = priors
        self.random_state = random_state
        self.verbose = verbose
        self.n_threads = n_threads

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Estimate the model.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        self
        """
        self._check_parameters()
        dataset = self._open_dataset(X, y, sample_weight)
        summary = dataset.map_reduce(partial(_summarize_classes, type(self).__name__), ClassSummary.merge)
        check_class_spellings("y", summary.classes)
        weight_sum = summary.statistics.weight_sum
        check_max_weight(weight_sum.max())
        priors = estimate_class_priors(self.priors, summary.classes, weight_sum)
        fitter = ClassMixtureFitter(dataset, summary, self.covariance_type, create_generator(self.random_state))
        with track_progress(self.verbose, type(self).__name__, "class") as report:
            fitted = fitter.fit(self.n_components, report)
        # A class without weight has the prior 0, so any mixture stands for it.
        mixtures = [copy(fitted[max(index - 1, 0)]) for index in np.cumsum(weight_sum > 0)]
        self._set_state(
            MixtureDiscriminantState(
                n_features_in=dataset.n_features,
                feature_names_in=dataset.feature_names,
                classes=summary.classes,
                statistics=summary.statistics,
                priors=priors,
                mixtures=mixtures,
            )
        )
        return self

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_components", self.n_components, 1, also=["auto"])
        check_option("covariance_type", self.covariance_type, ["auto", *COVARIANCE_TYPES])

    def _create_state(self, values: Fields) -> MixtureDiscriminantState | None:
        if not values.keys() >= {"classes", "priors", "mixtures"}:
            return None
        n_features = getattr(next(iter(values["mixtures"]), None), "n_features_in_", 0)
        defaults: Fields = {"n_features_in": n_features}
        return MixtureDiscriminantState(**defaults | values)


def _summarize_classes(estimator_name: str, partition: InMemoryDataset) -> ClassSummary:
    """Naming `moments` makes the summary include what the effective number of rows needs."""
    return create_summary(partition, partition.encode_labels(estimator_name), moments=None)
