"""The base of the priors whose parameters are numbers, or vectors with an entry for each arm of an experiment."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, cast

import numpy as np
import scipy

from .._base.observations import convert_sample
from .._base.parameters import check_integer, check_number, create_generator, make_parameter_error
from .._base.value import Value
from .._data.categories import encode_vector, infer_dtype, to_object_array
from .._data.conversion import convert_floats
from .._data.frames import wrap_frame
from .._data.lookup import CategoryIndex, align_by_label, split_labels
from .._data.memory import check_sample_memory
from .._data.spelling import quote_value, quote_values
from .._typing import Array, Data, Floats, Seed
from ._samples import NUMBER_TYPES, GroupedSample, SingleObservation, Support, broadcast_arms, check_counts

type ByArm = Any  # a float, or a float64 vector with an entry for each arm

MIN_LOG = -700.0  # the exponential of a lower value may underflow


def compute_tail_probabilities(confidence: float) -> tuple[float, float]:
    check_number("confidence", confidence, maximum=1)
    return (1 - confidence) / 2, (1 + confidence) / 2


def map_arms[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a method of one arm, so that a prior with several returns an array. `x` has a column for each arm."""

    @functools.wraps(method)
    def run_on_each_arm(self: ArmPrior, *args: Any, **kwargs: Any) -> Any:
        if self.n_arms is None:
            return method(self, *args, **kwargs)
        if not args and not kwargs:
            return np.array([method(prior) for prior in self._split_arms()])
        arguments = dict(zip(("x", "sample_weight"), args, strict=False)) | kwargs
        indices, arguments = self._flatten_observations(arguments)
        return np.array(
            [
                method(prior, **{name: values[indices == index] for name, values in arguments.items()})
                for index, prior in enumerate(self._split_arms())
            ]
        )

    return cast(Method, run_on_each_arm)


@dataclass(frozen=True, eq=False)
class ArmPrior(Value, ABC):
    """The arms are independent. Comparisons are of one scalar, such as a rate or the mean of a normal distribution."""

    arms: Array | None = field(default=None, kw_only=True, repr=False, compare=False)

    __match_args__: ClassVar[tuple[str, ...]]  # the names of the parameters
    _support: ClassVar[Support]
    _signed_parameters: ClassVar[tuple[str, ...]] = ()  # all others must be positive

    def __post_init__(self) -> None:
        arms = vars(self).pop("arms")  # the class has the default, and `vars` lists only numeric parameters
        values = {name: getattr(self, name) for name in self.__match_args__}
        if arms is None and all(isinstance(value, NUMBER_TYPES) and 0 < value < math.inf for value in values.values()):
            vars(self).update({name: float(value) for name, value in values.items()})  # the usual case, without NumPy
            return
        if arms is not None:
            arms = arms.copy() if isinstance(arms, np.ndarray) else infer_dtype(to_object_array(list(arms)))
            if arms.ndim != 1 or not len(arms) or len({*arms.tolist()}) < len(arms):
                raise ValueError(f"arms needs distinct labels, but has {quote_values(arms.ravel())}.")
        arms, *parameters = broadcast_arms(values, arms, None if arms is None else len(arms))
        for name, value in zip(values, parameters, strict=True):
            smallest = value if type(value) is float else float(value.min())
            if name not in self._signed_parameters and (smallest <= 0 or isinstance(values[name], str)):
                raise make_parameter_error(name, smallest if smallest <= 0 else values[name], "a finite number above 0")
            self._set_field(name, value)
        if arms is not None:
            self._set_field("arms", arms)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ArmPrior) or not super().__eq__(other):
            return False
        return self.arms is None or other.arms is None or np.array_equal(self.arms, other.arms)

    __hash__ = Value.__hash__

    def __repr__(self) -> str:
        names = self.__match_args__ if self.arms is None else (*self.__match_args__, "arms")
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @property
    def n_arms(self) -> int | None:
        """The length of the parameters, or None if they are numbers."""
        value = getattr(self, self.__match_args__[0])
        return None if type(value) is float else len(value)

    def __getitem__(self, arm: Any) -> Self:
        """Return the prior of one arm, given by its label or its index."""
        return self._create_unchecked(self._get_parameters(self._get_arm_index(arm)))

    def __iter__(self) -> Any:
        if self.n_arms is None:
            raise TypeError(f"{self} has scalar parameters, so it has no arms to iterate over.")
        return iter(self._split_arms())

    def _split_arms(self) -> list[Self]:
        return [self._create_unchecked(self._get_parameters(index)) for index in range(self.n_arms or 0)]

    def _get_parameters(self, index: int | None = None) -> list[ByArm]:
        namespace = self.__dict__
        return [namespace[name] if index is None else namespace[name].item(index) for name in self.__match_args__]

    def _create_unchecked(self, parameters: Any, arms: Array | None = None) -> Self:
        prior = object.__new__(type(self))
        prior.__dict__.update(zip(self.__match_args__, parameters, strict=True))
        if arms is not None:
            prior.__dict__["arms"] = arms
        return prior

    def _replace_parameters(self, parameters: tuple[Any, ...], index: int | None) -> Self:
        """`parameters` are the floats of the arm `index`, or of a prior without arms."""
        if not math.isfinite(sum(parameters)):
            type(self)(*parameters)  # raises the error that names the parameter
        if index is None:
            return self._create_unchecked(parameters)
        vectors = []
        for vector, value in zip(self._get_parameters(), parameters, strict=True):
            vectors.append(vector := vector.copy())
            vector[index] = value
            vector.setflags(False)
        return self._create_unchecked(vectors, self.arms)

    def _get_arm_index(self, arm: Any) -> int:
        if isinstance(arm, (int, np.integer)) and self._accepts_indices and 0 <= arm < (self.n_arms or 0):
            return int(arm)
        if self.arms is not None and isinstance(arm, (str, int, np.integer)) and arm in (labels := self.arms.tolist()):
            return int(labels.index(arm))
        if np.ndim(arm):
            raise ValueError(f"Expected one arm, but got an array of shape {np.shape(arm)}.")
        return int(self._find_arm_indices([arm])[0])

    @property
    def _accepts_indices(self) -> bool:
        return self.arms is None or self.arms.dtype.kind not in "iuf"

    def _find_arm_indices(self, keys: Data) -> Array:
        """Integers are indices, unless the labels are numbers."""
        if (n_arms := self.n_arms) is None:
            raise ValueError(f"{self} has no arms. Give it parameters with an entry for each arm.")
        if not len(keys):
            return np.empty(0, np.int64)
        column = encode_vector(keys)
        is_index = self.arms is None or (self._accepts_indices and column.values.dtype.kind in "iu")
        known = np.arange(n_arms) if is_index else cast(Array, self.arms)
        indexer = CategoryIndex(known).find(column.values)
        if column.codes.min() < 0 or indexer.min() < 0:
            unknown = quote_value(None if column.codes.min() < 0 else column.values[indexer.argmin()])
            raise ValueError(f"There is no arm {unknown}. The arms are {quote_values(known)}.")
        return indexer[column.codes]

    def _flatten_observations(self, arguments: dict[str, Data]) -> tuple[Array, dict[str, Floats]]:
        """`arguments["x"]` has a last axis over arms, or their labels. Return the arm of each entry, and the entries.

        The other arguments are broadcast to it, except that a vector of weights has an entry for each row of a matrix.
        """
        x, keys = arguments["x"], None
        if (labeled := split_labels(x)) is not None:
            keys, x = labeled
        elif self.arms is not None and (frame := wrap_frame(x, allow_series=False)) is not None:
            keys = to_object_array(frame.columns)
        x = convert_floats(x, "x")
        if keys is None and (x.ndim not in (1, 2) or x.shape[-1] != self.n_arms):
            raise ValueError(
                f"x has shape {x.shape}, but needs a column for each of the {self.n_arms} arms. "
                "To update with observations of given arms, pass arm."
            )
        indices = np.arange(x.shape[-1]) if keys is None else self._find_arm_indices(keys)
        flattened = {"x": x.ravel()}
        for name, values in arguments.items():
            if name != "x" and values is not None:
                if labeled is not None:
                    values = align_by_label(values, infer_dtype(labeled[0]), name, "arms of x")
                values = convert_floats(values, name)
                values = values[:, None] if name == "sample_weight" and (x.ndim, values.ndim) == (2, 1) else values
                flattened[name] = broadcast_to_sample(name, values, x.shape).ravel()
        return np.broadcast_to(indices, x.shape).ravel(), flattened

    @staticmethod
    @abstractmethod
    def _compute_posterior(sample: Any, *parameters: Any) -> tuple[ByArm, ...]:
        """`sample` is a `Sample`, a `SingleObservation` or a `GroupedSample`."""

    def update(self, x: Data, sample_weight: Data = None, *, arm: Any = None) -> Self:
        """Return the posterior after one observation or a sample.

        Parameters
        ----------
        x : float or array of shape (n_samples,)
            If the prior has arms and `arm` is None, an array with a last axis over them, or a dict from their labels.
        sample_weight : array of shape (n_samples,), optional
        arm : index, label or array of shape (n_samples,), optional
            The arm of all observations, or of each.
        """
        if sample_weight is None and (value := self._find_single_value(x, arm)) is not None:
            index = self._resolve_arm(arm)
            posterior = self._compute_posterior(SingleObservation(value), *self._get_parameters(index))
            return self._replace_parameters(posterior, index)
        sample = self._convert_sample({"x": x, "sample_weight": sample_weight}, arm)
        with np.errstate(over="ignore", invalid="ignore"):
            return type(self)(*self._compute_posterior(sample, *self._get_parameters()), arms=self.arms)

    def _find_single_value(self, x: Data, arm: Any) -> float | None:
        """Return `x` if it is one valid observation, of one arm."""
        if type(x) is list and len(x) == 1 and (self.n_arms is None or np.isscalar(arm)):
            x = x[0]
        return value if isinstance(x, NUMBER_TYPES) and self._support.contains(value := float(x)) else None

    def _resolve_arm(self, arm: Any) -> int | None:
        if arm is not None:
            return self._get_arm_index(arm)
        if self.n_arms is not None:
            raise ValueError(f"The prior has {self.n_arms} arms, so a single observation needs the argument arm.")
        return None

    def _convert_sample(self, arguments: dict[str, Data], arm: Any, name: str = "x") -> Any:
        """Return the sample of `arguments[name]`, by arm if the prior has arms."""
        support = self._support if name == "x" else Support(name, 0)
        if arm is None and self.n_arms is None:
            return convert_sample(arguments[name], arguments["sample_weight"], *support)
        if arm is None:
            indices, arguments = self._flatten_observations(arguments)
        else:
            indices = self._find_arm_indices(arm) if np.ndim(arm) else np.array(self._get_arm_index(arm))
        return GroupedSample.create(arguments[name], arguments.get("sample_weight"), support, indices, self.n_arms or 0)

    def _add_counts(self, arm: Any, check: Callable[..., None] | None = None, **counts: Data) -> Self:
        """Add each of two `counts` to the parameter at its position. `check` validates them together."""
        first, second = counts.values()
        if (
            isinstance(first, NUMBER_TYPES)
            and isinstance(second, NUMBER_TYPES)
            and (arm is not None or not self.n_arms)
        ):
            arms, index, first, second = None, self._resolve_arm(arm), float(first), float(second)
            if not (0 <= first < math.inf and 0 <= second < math.inf):
                check_counts(**dict(zip(counts, broadcast_arms(counts)[1:], strict=True)))
        elif arm is not None:
            raise ValueError(f"With arm, {' and '.join(counts)} must be numbers.")
        else:
            index, (arms, first, second) = None, broadcast_arms(counts, self.arms, self.n_arms)
            check_counts(**dict(zip(counts, (first, second), strict=True)))
        if check is not None:
            check(first, second)
        left, right = self._get_parameters(index)
        if type(first) is float:
            return self._replace_parameters((left + first, right + second), index)
        return cast(Any, type(self))(left + first, right + second, arms=arms)

    def _prepare_draws(self, n_samples: int, random_state: Seed) -> tuple[np.random.Generator, tuple[int, ...]]:
        check_integer("n_samples", n_samples, 1)
        n_arms = self.n_arms
        check_sample_memory(n_samples, 3 * (n_arms or 1))
        generator = random_state if type(random_state) is np.random.Generator else create_generator(random_state)
        return generator, (n_samples,) if n_arms is None else (n_samples, n_arms)

    @abstractmethod
    def _create_marginal(self) -> Any:
        """Return SciPy's distribution of the compared scalar."""

    def _compute_cdf(self, coordinates: Floats) -> Floats:
        """Return the distribution function at `_to_values(coordinates)`. The last axis broadcasts over the arms."""
        return self._create_marginal().cdf(coordinates)

    @staticmethod
    def _to_values(coordinates: Floats) -> Floats:
        """Map the real line to the support, so that float64 resolves the probability near its ends."""
        return coordinates

    def _locate_coordinates(self) -> tuple[ByArm, ByArm]:
        """Return a typical coordinate, and the order of magnitude of its deviations."""
        low, high = self._create_marginal().interval(0.5)
        return (low + high) / 2, np.maximum(high - low, np.spacing(np.abs(high)))

    def probability_greater(self, other: ArmPrior) -> ByArm:
        """Return the probability that this parameter exceeds an independent one, by integration.

        For a `NormalInverseGamma`, the parameter is the mean. Priors with arms are compared arm by arm.
        """
        if not isinstance(other, ArmPrior):
            raise TypeError(
                f"probability_greater requires a prior on a scalar parameter, but got {type(other).__name__}."
            )
        if n_arms := self.n_arms or other.n_arms:
            if other.n_arms not in (None, n_arms):
                raise ValueError(f"probability_greater needs equal numbers of arms, but got {n_arms}, {other.n_arms}.")
            lefts, rights = (each._split_arms() or [each] * n_arms for each in (self, other))
            if self.arms is not None and other.arms is not None:
                rights = [rights[index] for index in other._find_arm_indices(self.arms)]
            return np.array([left.probability_greater(right) for left, right in zip(lefts, rights, strict=True)])
        # Integrate over the narrower prior's quantiles, as a function of which the other's CDF is smooth.
        with np.errstate(over="ignore", invalid="ignore"):
            width, other_width = (np.diff(each._create_marginal().interval(0.5)) for each in (self, other))
        if width <= other_width:
            return min(1.0, max(0.0, self._compute_probability_greater(other)))
        return min(1.0, max(0.0, 1 - other._compute_probability_greater(self)))

    def _compute_probability_greater(self, other: ArmPrior) -> float:
        return integrate_probability_greater(self, other, -math.inf, math.inf)


def integrate_probability_greater(left: ArmPrior, right: ArmPrior, low: float, high: float) -> float:
    """Return P(low < left < high and left > right), for independent parameters."""
    left_distribution, right_distribution = left._create_marginal(), right._create_marginal()
    probabilities = left_distribution.cdf([low, high])
    if probabilities[1] - probabilities[0] < 1e-15:
        return 0.0
    result = scipy.integrate.cubature(
        lambda u: right_distribution.cdf(left_distribution.ppf(u[:, 0])),
        probabilities[:1],
        probabilities[1:],
        atol=1e-12,
        rtol=1e-10,
        max_subdivisions=200,
    )
    return float(result.estimate)


def compute_interval(distribution: Any, confidence: float) -> tuple[ByArm, ByArm]:
    low, high = (distribution.ppf(probability) for probability in compute_tail_probabilities(confidence))
    return (low, high) if np.ndim(low) else (float(low), float(high))


def broadcast_to_sample(name: str, values: Data, shape: tuple[int, ...]) -> Floats:
    array = convert_floats(values, name)
    if array.shape != shape[len(shape) - array.ndim :] and array.shape != (*shape[:1], 1):
        raise ValueError(f"{name} has shape {array.shape}, but x has shape {shape}.")
    return np.broadcast_to(array, shape)
