"""The fitted state of a mixture, and how it follows edits of the fitted attributes."""

import math
import operator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .._base.gaussian_parameters import cast_variances
from .._base.state import FittedState
from .._kernels import Whitening
from .._stats.covariance.regularization import compute_conditioning
from .._stats.covariance.representations import REPRESENTATIONS, complete_representations
from .._stats.covariance.types import COVARIANCE_TYPES
from .._stats.gaussians import CachedGaussians, Gaussians, UniformNoise, compute_log
from .._stats.moments import Moments
from .._typing import Array, Floats
from ._parameters import MixtureParameters
from ._stepwise import compute_implied_moments
from ._tail import TailModel

type Fields = dict[str, Any]

PARAMETER_FIELDS = ("weights", "means", *REPRESENTATIONS)
_EDITABLE_FIELDS = (*PARAMETER_FIELDS, "noise_weight")  # those that other fields follow


class ComponentMatch(NamedTuple):
    """For each component of an edited mixture, the most similar one before the edit, and what they have in common."""

    indices: Array
    has_same_mean: Array
    has_same_covariance: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class MixtureState(FittedState):
    """The parameters have the shapes and the dtype of the public attributes."""

    covariance_type: str
    requested_n_components: int  # the value of n_components in the fit; an edit may add or drop components
    weights: Array
    means: Array
    covariances: Array
    precisions: Array
    precisions_cholesky: Array

    converged: bool = True
    n_iter: int = 0
    history: Floats = field(default_factory=lambda: np.empty(0))
    lower_bounds: list[float] = field(default_factory=list)
    lower_bound: float = -math.inf

    shapes: ClassVar = {"means": "kd", "weights": "k", "history": "h", "lower_bound": "", "n_iter": ""}

    @cached_property
    def gaussians(self) -> Gaussians:
        """The components, for scoring. Full float32 factors are not converted, which would double their memory."""
        covariance_type, factors = COVARIANCE_TYPES[self.covariance_type], self.precisions_cholesky
        if covariance_type.whitening != Whitening.FULL or factors.dtype != np.float32:
            factors = covariance_type.to_stacked(factors)
        means = np.ascontiguousarray(self.means, np.float64)
        return CachedGaussians(covariance_type, self.compute_log_weights(), means, factors, self.noise)

    @property
    def noise(self) -> UniformNoise | None:
        return None

    @property
    def density(self) -> Gaussians:
        """The components with `weights`, so that their densities sum to a normalized one."""
        return self.gaussians

    @cached_property
    def use_float32(self) -> bool:
        return bool(self.means.dtype == np.float32)

    @property
    def objective_name(self) -> str:
        raise NotImplementedError

    def compute_log_weights(self) -> Floats:
        return compute_log(np.asarray(self.weights, np.float64))

    def to_parameters(self) -> MixtureParameters:
        covariance_type, means = COVARIANCE_TYPES[self.covariance_type], np.ascontiguousarray(self.means, np.float64)
        factors = covariance_type.to_stacked(self.precisions_cholesky)
        gaussians = Gaussians(covariance_type, self.compute_log_weights(), means, factors, self.noise)
        return MixtureParameters(self.weights.astype(float), covariance_type.to_stacked(self.covariances), gaussians)

    def get_shapes(self) -> dict[str, str]:
        covariance_type = COVARIANCE_TYPES[self.covariance_type]
        axes = "k" * (not covariance_type.tied) + "d" * covariance_type.storage.ndim
        return self.shapes | dict.fromkeys(REPRESENTATIONS, axes)

    def validate(self) -> None:
        super().validate()
        operator.index(self.requested_n_components)
        for name in PARAMETER_FIELDS:
            _check_finite(name, getattr(self, name))
        check_weights_attribute(self.weights)

    @classmethod
    def from_attributes(cls, covariance_type: str, requested_n_components: int, values: Fields) -> Self | None:
        """Build a state from attributes that were assigned without a fit. Return None if some are missing."""
        if not ({"weights", "means"} <= values.keys() and values.keys() & REPRESENTATIONS):
            return None
        values = _complete_parameters(covariance_type, values, values)
        name = COVARIANCE_TYPES[covariance_type].name
        return cls(covariance_type=name, requested_n_components=requested_n_components, **values)

    def apply_edits(self, edits: Fields) -> Self:
        if not edits.keys() & _EDITABLE_FIELDS:
            return replace(self, **edits)
        current = {name: getattr(self, name, 0) for name in _EDITABLE_FIELDS}
        return replace(self, **_complete_parameters(self.covariance_type, edits, current | edits))

    def match_components(self, edited: Self) -> ComponentMatch:
        """Identify components by their values, so that what belongs to each can follow a permutation or a deletion."""
        same_mean = _compare_rows(edited.means, self.means)
        if COVARIANCE_TYPES[self.covariance_type].tied:
            same_covariance = np.full(same_mean.shape, np.array_equal(edited.covariances, self.covariances))
        else:
            same_covariance = _compare_rows(edited.covariances, self.covariances)
        same_weight, same_index = _compare_rows(edited.weights, self.weights), np.eye(*same_mean.shape)
        indices = (8 * same_mean + 4 * same_covariance + 2 * same_weight + same_index).argmax(axis=1)
        pairs = np.arange(len(indices)), indices
        return ComponentMatch(indices, same_mean[pairs], same_covariance[pairs])


@dataclass(frozen=True, kw_only=True, eq=False)
class GaussianMixtureState(MixtureState):
    has_prior: bool = False  # whether the objective in `history` includes a prior
    moments: Moments | None = None  # what `partial_fit` resumes from; if None, those that the parameters imply
    n_rows_seen: int = 0  # the rows that `moments` summarizes, or 0 if the parameters came from no rows
    noise_weight: float = 0.0  # `weights` sum to the rest
    noise_bounds: Floats | None = None  # None if the model has no noise component
    min_variance: Floats | None = None  # the floor, if it was raised against a collapse in discrete columns

    shapes: ClassVar = MixtureState.shapes | {
        "moments.weight_sum": "k?",
        "moments.mean": "kd?",
        "n_rows_seen": "",
        "noise_weight": "",
        "noise_bounds": "bd?",
        "min_variance": "d?",
    }

    @property
    def noise(self) -> UniformNoise | None:
        bounds = self.noise_bounds
        return None if bounds is None else UniformNoise(self.noise_weight, np.asarray(bounds, np.float64))

    def validate(self) -> None:
        super().validate()
        _check_noise_weight(self.noise_weight)
        if self.min_variance is not None and not ((self.min_variance > 0) & (self.min_variance < np.inf)).all():
            raise ValueError("min_variance must have positive, finite entries.")
        if (bounds := self.noise_bounds) is None:
            if self.noise_weight:
                raise ValueError("noise_weight_ must be 0 unless the model has noise_bounds_. Fit with noise=True.")
        elif len(bounds) != 2 or not np.isfinite(bounds).all() or not (bounds[0] < bounds[1]).all():
            raise ValueError("noise_bounds_ must have two rows of finite numbers, the first below the second.")

    @property
    def objective_name(self) -> str:
        return "log posterior" if self.has_prior else "log-likelihood"

    @property
    def n_parameters(self) -> int:
        return self.gaussians.count_parameters()

    @cached_property
    def tail_model(self) -> TailModel:
        return TailModel(self.to_parameters())

    def get_shapes(self) -> dict[str, str]:
        name = COVARIANCE_TYPES[self.covariance_type].unconstrained.name
        scatter_axes = {"full": "kdd?", "tied": "pdd?"}.get(name, "kd?")
        return super().get_shapes() | {"moments.scatter": scatter_axes}

    def strip_for_prediction(self) -> Self:
        return replace(self, moments=None)

    def apply_edits(self, edits: Fields) -> Self:
        edited = super().apply_edits(edits)
        if self.min_variance is not None and not self.match_components(edited).has_same_covariance.all():
            edited = replace(edited, min_variance=None)
        if self.moments is None or not edits.keys() & _EDITABLE_FIELDS:
            return edited
        edited = replace(edited, moments=None)
        if edited.means.shape[1] != self.n_features_in:
            return edited
        noise_weight_sum = edited.noise_weight * self.moments.total_weight
        return replace(
            edited, moments=replace(self._edit_moments(self.moments, edited), noise_weight_sum=noise_weight_sum)
        )

    def _edit_moments(self, moments: Moments, edited: Self) -> Moments:
        """Keep the statistics of each unedited value. Replace the others by those that the new value implies."""
        indices, has_same_mean, has_same_covariance = self.match_components(edited)
        implied = compute_implied_moments(edited.to_parameters(), moments.total_weight)
        old_weight_sum = weight_sum = moments.weight_sum[indices]
        if not np.array_equal(edited.weights, self.weights[indices]):
            weight_sum = implied.weight_sum
            if COVARIANCE_TYPES[self.covariance_type].tied and not moments.pooled:
                has_same_covariance[:] = False  # the components' scatters would now sum to another covariance
        mean = np.where(has_same_mean[:, None], moments.mean[indices], implied.mean)
        if moments.pooled:
            return Moments(weight_sum, mean, moments.scatter if has_same_covariance.all() else implied.scatter, True)
        is_kept, scatter = has_same_covariance & (old_weight_sum > 1e-10 * weight_sum), implied.scatter
        scatter[is_kept] = (moments.scatter[indices[is_kept]].T * (weight_sum[is_kept] / old_weight_sum[is_kept])).T
        return Moments(weight_sum, mean, scatter)


def export_parameters(parameters: MixtureParameters, dtype: np.dtype[Any]) -> Fields:
    """Return the fields of a state that describe `parameters`, in `dtype`.

    Covariance matrices that are too ill-conditioned for float32 stay in float64, with their precisions and factors.
    """
    gaussians, covariance_type = parameters.gaussians, parameters.gaussians.covariance_type
    with np.errstate(over="ignore", invalid="ignore"):
        precisions = covariance_type.storage.compute_precisions(gaussians.precisions_cholesky)
        matrix_dtype = dtype
        if dtype == np.float32 and covariance_type.storage.ndim == 2:
            inflation_factors = np.einsum("cii,cii->ci", parameters.covariances, precisions)
            if inflation_factors.max() * compute_conditioning(dtype, gaussians.means.shape[1]) > 1.1:
                matrix_dtype = np.dtype(np.float64)
        factors = gaussians.precisions_cholesky.astype(matrix_dtype, order="C")
        noise = gaussians.noise
        return ({} if noise is None else {"noise_weight": noise.weight, "noise_bounds": noise.bounds}) | {
            "n_features_in": gaussians.means.shape[1],
            "covariance_type": covariance_type.name,
            "weights": parameters.weights.astype(dtype),
            "means": gaussians.means.astype(dtype),
            "covariances": covariance_type.to_public(cast_variances(parameters.covariances, matrix_dtype)),
            "precisions": covariance_type.to_public(cast_variances(precisions, matrix_dtype)),
            "precisions_cholesky": covariance_type.to_public(factors),
        }


def export_history(lower_bounds: list[float], history: Floats, converged: bool) -> Fields:
    """Return the fields of a state that describe its run."""
    return {
        "converged": converged,
        "n_iter": len(history),
        "history": history,
        "lower_bounds": lower_bounds,
        "lower_bound": lower_bounds[-1] if lower_bounds else -math.inf,
    }


def _complete_parameters(covariance_type_name: str, edits: Fields, values: Fields) -> Fields:
    """Return `edits`, validated, with the fields that follow from them. `values` also has the unedited parameters."""
    for name in edits.keys() & PARAMETER_FIELDS:
        _check_finite(name, edits[name])
    covariance_type, means = COVARIANCE_TYPES[covariance_type_name], values["means"]
    if means.ndim != 2 or not means.size:
        raise ValueError(f"means_ has shape {means.shape}, but must have a row for each component.")
    edited_names = [name for name in REPRESENTATIONS if name in edits]
    expected_shapes = dict.fromkeys(edited_names or ["covariances"], covariance_type.get_shape(*means.shape))
    for name, expected in ({"weights": means.shape[:1]} | expected_shapes).items():
        if values[name].shape != expected:
            raise ValueError(
                f"{name}_ has shape {values[name].shape}, but means_ of shape {means.shape} and "
                f"covariance_type={covariance_type.name!r} require {expected}."
            )
    fields = {"n_features_in": means.shape[1]} | edits
    if edited_names:
        fields |= complete_representations(covariance_type, {name: edits[name][()] for name in edited_names})
    if edits.keys() & {"weights", "noise_weight"}:
        check_weights_attribute(weights := values["weights"])
        _check_noise_weight(noise_weight := values.get("noise_weight", 0))
        if abs((total := weights.sum()) + noise_weight - 1) > 1e-6:
            fields["weights"] = weights / total * (1 - noise_weight)
    return fields


def _check_finite(name: str, value: Any) -> None:
    if not isinstance(value, np.ndarray | np.floating) or value.dtype.kind != "f" or not np.isfinite(value).all():
        raise ValueError(f"{name}_ must be an array of finite numbers.")


def check_weights_attribute(weights: Array) -> None:
    if weights.min() < 0 or not weights.any():
        raise ValueError(f"weights_ must be non-negative and not all 0, but spans [{weights.min()}, {weights.max()}].")


def _check_noise_weight(weight: Any) -> None:
    if weight is None or not 0 <= weight <= 1:
        raise ValueError(f"noise_weight_ must be in the range [0, 1], but is {weight}.")


def _compare_rows(left: Array, right: Array) -> Array:
    """Return a boolean matrix that tells which entries of `left`, along its first axis, equal which of `right`."""
    ids: dict[bytes, int] = {}
    left_ids, right_ids = (
        [ids.setdefault(row.astype(np.float64).tobytes(), len(ids)) for row in rows] for rows in (left, right)
    )
    return np.equal.outer(left_ids, right_ids)
