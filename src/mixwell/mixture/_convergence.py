"""The rules for the length of a run and for resuming one, which all estimators that run EM share."""

from sklearn.exceptions import ConvergenceWarning

from .._warnings import emit_warning

_ACCELERATED_MAX_ITER, _PLAIN_MAX_ITER = 2000, 100  # for max_iter="auto"


def resolve_max_iter(max_iter: int | str, tol: float | None) -> int:
    """A `tol` of None stands for "auto"."""
    return (_ACCELERATED_MAX_ITER if tol is None else _PLAIN_MAX_ITER) if isinstance(max_iter, str) else max_iter


def warn_not_converged(converged: bool, max_iter: int) -> None:
    if not converged and max_iter:
        emit_warning(
            f"Best performing initialization did not converge. It reached max_iter={max_iter}. "
            "Increase max_iter or tol.",
            ConvergenceWarning,
        )


def check_resumed_size(subject: str, n_components: int, fitted_count: int, requested_count: int) -> None:
    """`requested_count` was the parameter in the fit. It differs from `fitted_count` after some edits."""
    if n_components not in (fitted_count, requested_count):
        raise ValueError(
            f"{subject} requires n_components to match the fitted model: got n_components={n_components}, "
            f"expected {fitted_count}."
        )
