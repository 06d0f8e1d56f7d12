"""Latent class mixtures against StepMix. The objective is the mean log-likelihood."""

from functools import partial

import numpy as np

from . import data
from .common import Case


def load_table(name):
    """Return X, and the family of all its columns in mixwell and in StepMix."""
    if name == "fashion":
        return (data.load("fashion")[0] > 127).astype(np.float64), "bernoulli", "binary"
    codes = data.load("flights_categorical")[0][:, [0, 1, 2, 4, 5]]
    rows = codes[np.random.default_rng(0).choice(len(codes), 100_000, replace=False)]
    return np.ascontiguousarray(rows), "categorical", "categorical"


def prepare_iterations(name, k, library):
    """Ten plain iterations from each library's own random initialization."""
    X, family, measurement = load_table(name)
    settings = {"init_params": "random", "n_init": 1, "max_iter": 10, "random_state": 0}
    if library == "stepmix":
        from stepmix import StepMix

        model = StepMix(k, measurement=measurement, abs_tol=0, progress_bar=0, **settings)
    else:
        from mixwell import LatentClassMixture

        model = LatentClassMixture(k, family, alpha=0, tol=0, **settings)
    return X, partial(model.fit, X), lambda fitted: fitted.score(X)


def generate_latent_cases():
    for name, k in [("flights_categorical", 8), ("fashion", 10)]:
        yield Case(f"latent-{name}-k{k}", 10, ("mixwell", "stepmix"), partial(prepare_iterations, name, k))
