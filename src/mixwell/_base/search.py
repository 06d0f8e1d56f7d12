"""The base of the estimators that fit a grid of candidate models, and keep the best by a criterion."""

import functools
import math
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Concatenate, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from .._parallel.pool import Job, run_tasks
from .._typing import Array, Seed
from .attributes import FittedAttribute, ReadOnlyAttribute
from .estimator import Estimator
from .parameters import check_integer, check_option, make_parameter_error
from .progress import track_progress
from .state import FittedState

type Row = dict[str, Any]  # of `results_`


class Candidate(NamedTuple):
    row: Row  # has the search's `_grid_parameters` and its criterion, which is NaN if the candidate cannot be selected
    create_state: Callable[[], FittedState] | None  # returns the fitted model's state; called only for the best


@dataclass(frozen=True, kw_only=True, eq=False)
class SearchState(FittedState):
    """`best_estimator` has its own state, so the search follows any edit of it. A subclass sets `model_types`."""

    best_estimator: Any
    criterion: str
    best_criterion: float | None = None
    best_params: dict[str, Any] | None = None
    results: dict[str, Array] | None = None

    shapes: ClassVar = {"best_criterion": "?"}
    model_types: ClassVar[tuple[type[Estimator[Any]], ...]]  # the valid templates; the first is the default

    def validate(self) -> None:
        super().validate()
        self.get_features(self.best_estimator)

    def apply_edits(self, edits: dict[str, Any]) -> Self:
        return replace(self, **edits | self.get_features(edits.get("best_estimator", self.best_estimator)))

    @classmethod
    def describe_model_types(cls) -> str:
        return " or ".join(f"mixwell.{model_type.__name__}" for model_type in cls.model_types)

    @classmethod
    def get_features(cls, model: Any) -> dict[str, Any]:
        if not isinstance(model, cls.model_types) or (state := model._find_state()) is None:
            raise ValueError(f"best_estimator_ must be a fitted {cls.describe_model_types()}, but is {model!r}.")
        return {"n_features_in": state.n_features_in, "feature_names_in": state.feature_names_in}


class ModelSearch[Model: Estimator[Any]](Estimator[SearchState]):
    """A subclass's `fit` calls `_check_parameters`, `_create_template`, `_evaluate_candidates` and `_finish_search`."""

    estimator: Model | None
    criterion: str
    random_state: Seed

    best_estimator_ = FittedAttribute[Model]()
    best_criterion_ = FittedAttribute[float]()
    best_params_ = FittedAttribute[dict[str, Any]]()
    results_ = FittedAttribute[dict[str, Array]]()
    n_features_in_ = ReadOnlyAttribute[int]("Edit best_estimator_ instead.")
    feature_names_in_ = ReadOnlyAttribute[Array]("Edit best_estimator_ instead.")

    _state_type: ClassVar[type[SearchState]]
    _grid_parameters: ClassVar[tuple[str, ...]]  # the template's parameters that vary; the first is the model's size
    _criteria: ClassVar[tuple[str, ...]]
    _maximized_criteria: ClassVar[tuple[str, ...]] = ()  # those of `_criteria` for which higher is better
    _fixed_size_parameters: ClassVar[tuple[str, ...]] = ()  # the template's parameters that must be None

    def _create_state(self, values: dict[str, Any]) -> SearchState | None:
        if "best_estimator" not in values:
            return None
        features = self._state_type.get_features(values["best_estimator"])
        return self._state_type(criterion=self.criterion, **values | features)

    def _check_state(self) -> None:
        state = self._get_state()
        state.validate()
        state.best_estimator._check_state()

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("criterion", self.criterion, self._criteria)
        if self.estimator is not None and not isinstance(self.estimator, self._state_type.model_types):
            expected = f"a {self._state_type.describe_model_types()}"
            raise make_parameter_error("estimator", self.estimator, expected, [None])

    def _create_template(self, **overrides: Any) -> Model:
        """Return an unfitted copy of `estimator` with the search's settings, and with the parameters `overrides`."""
        template: Any = self._state_type.model_types[0]() if self.estimator is None else clone(self.estimator)
        for name in self._fixed_size_parameters:
            if getattr(template, name, None) is not None:
                raise ValueError(f"The template's {name!r} fits only one candidate. Leave it as None.")
        template.set_params(verbose=0, n_threads=self.n_threads or template.n_threads, **overrides)
        if self.random_state is not None:
            template.random_state = self.random_state
        template._check_parameters()
        return template

    def _evaluate_candidates[Task](
        self, evaluate: Callable[[Task], Iterable[Candidate]], tasks: Sequence[Task], n_threads: int | None = 1
    ) -> tuple[list[Row], Candidate | None]:
        """Return all rows in the order of `tasks`, and the first best candidate, or None if every criterion is NaN.

        A task yields one candidate, or several that share work. Only the best so far is held. Tasks run concurrently
        unless `n_threads` is 1, so they must then share no mutable state, such as a random generator.
        """
        sign, lock = -1 if self.criterion in self._maximized_criteria else 1, threading.Lock()
        rows_by_task: list[list[Row]] = [[] for _ in tasks]
        best, best_key = None, (math.inf, len(tasks))

        def run_task(index: int, job: Job) -> None:
            nonlocal best, best_key
            for candidate in evaluate(tasks[index]):
                rows_by_task[index].append(candidate.row | {"criterion": (value := candidate.row[self.criterion])})
                with lock:
                    if (key := (sign * value, index)) < best_key:
                        best, best_key = candidate, key
                    report(sign * best_key[0])

        with track_progress(self.verbose, "search", f"best {self.criterion}") as report:
            run_tasks(run_task, len(tasks), n_threads)
        return [row for rows in rows_by_task for row in rows], best

    def _finish_search(self, template: Model, rows: list[Row], best: Candidate) -> None:
        """Make `template` the fitted `best_estimator_`, and commit the search's state."""
        assert best.create_state is not None
        best_params = {name: best.row[name] for name in self._grid_parameters}
        template.set_params(**best_params)
        template._set_state(best.create_state())
        state = self._state_type(
            **self._state_type.get_features(template),
            best_estimator=template,
            criterion=self.criterion,
            best_criterion=best.row[self.criterion],
            best_params=best_params,
            results={name: np.array([row[name] for row in rows]) for name in rows[0]},
        )
        self._set_state(state)


def delegate[**Parameters, Result](
    method: Callable[Concatenate[Any, Parameters], Result],
) -> Callable[Concatenate[Any, Parameters], Result]:
    """Return a method of a search that calls `best_estimator_`, with the signature and the docstring of `method`."""

    @functools.wraps(method)
    def call_best_estimator(self: Any, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        return getattr(self._get_state().best_estimator, method.__name__)(*args, **kwargs)

    return call_best_estimator


def unwrap_search(model: Any) -> Any:
    """Return the best estimator of a search, and any other model unchanged."""
    return model._get_state().best_estimator if isinstance(model, ModelSearch) else model


def convert_to_sequence(name: str, value: Any) -> Sequence[Any]:
    """A range is not expanded, because it may be far longer than the data allows."""
    values: Sequence[Any] = value
    if not isinstance(value, range):
        values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values:
        raise make_parameter_error(name, value, "one value or several")
    return values


def parse_counts(name: str, value: Any, min_count: int = 1) -> Sequence[int]:
    """Validate the parameter `name`, which is one model size or several."""
    counts = convert_to_sequence(name, value)
    for count in (counts[0], counts[-1]) if isinstance(counts, range) else counts:
        check_integer(name, count, min_count)
    return counts


def limit_counts(counts: Sequence[int], max_count: int) -> list[int]:
    """Return the distinct counts that are at most `max_count`, or the smallest count if there are none."""
    if isinstance(counts, range):
        smallest, step = min(counts[0], counts[-1]), abs(counts.step)
        limited = range(smallest, min(max(counts[0], counts[-1]), max(max_count, smallest)) + 1, step)
        return list(limited if counts.step > 0 else reversed(limited))
    max_count = max(max_count, min(counts))
    return list(dict.fromkeys(int(count) for count in counts if count <= max_count))
