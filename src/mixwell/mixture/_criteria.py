"""The total log-likelihood of a data set, and the information criteria that follow from it."""

import math
import operator
from functools import partial

from .._data.conversion import FLOAT64
from .._data.opening import retry_allowing_nan
from .._data.partitioned import NumericDataset
from .._kernels import Output
from .._stats.gaussians import Gaussians
from .._stats.precision import Scores
from ._noise import score_mixture
from ._validation import check_frequency_weights

CRITERIA = ("bic", "aic", "icl")


def sum_scores(dataset: NumericDataset, gaussians: Gaussians, use_float32: bool, allow_nan: bool = True) -> Scores:
    score = partial(score_mixture, gaussians=gaussians, output=Output.NOTHING, dtype=FLOAT64, use_float32=use_float32)

    def run_pass(dataset: NumericDataset) -> Scores:
        return dataset.map_reduce(score, operator.add)

    return retry_allowing_nan(run_pass, dataset) if allow_nan else run_pass(dataset)


def compute_criteria(dataset: NumericDataset, gaussians: Gaussians, use_float32: bool) -> dict[str, float]:
    """Return each of `CRITERIA`, and "log_likelihood"."""
    check_frequency_weights(dataset, "a criterion")
    scores = sum_scores(dataset, gaussians, use_float32)
    return derive_criteria(scores, gaussians.count_parameters(), dataset.total_weight)


def derive_criteria(scores: Scores, n_parameters: int, total_weight: float) -> dict[str, float]:
    bic = n_parameters * math.log(total_weight) - 2 * scores.log_likelihood
    return {
        "bic": bic,
        "aic": 2 * n_parameters - 2 * scores.log_likelihood,
        "icl": bic - 2 * scores.log_top_responsibility,
        "log_likelihood": scores.log_likelihood,
    }
