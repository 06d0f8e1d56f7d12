"""Large fits that only this benchmark runs, with the speedup that each must reach on 32 cores."""

from functools import partial

import numpy as np

import mixwell

from .. import data
from ..cases import CASES, prepare_em, prepare_lloyd

TARGET_CORES, TARGET_SPEEDUP = 32, 16
MIN_TARGET_SECONDS = 1  # the target also applies to every other case that takes this long on one thread
_N_PATCHES, _N_CLASSES = 500_000, 10


def _load_patches():
    images = data.load("fashion")[0].reshape(-1, 28, 28)
    return data.build_patches(images, _N_PATCHES, 12)[0].astype(np.float32)


def prepare_kmeans():
    return partial(mixwell.KMeans(256, random_state=0).fit, _load_patches())


def prepare_diagonal_em():
    X = _load_patches()
    X += np.random.default_rng(0).random(X.shape, np.float32)
    means = X[:200].copy()
    initial = {"weights_init": np.full(200, 1 / 200), "precisions_init": np.tile(1 / X.var(axis=0), (200, 1))}
    model = mixwell.GaussianMixture(200, covariance_type="diag", tol=0, max_iter=10, means_init=means, **initial)
    return partial(model.fit, X)


def prepare_quadratic():
    X, y = _load_patches().astype(np.float64), np.arange(_N_PATCHES) % _N_CLASSES
    return lambda: mixwell.QuadraticDiscriminantAnalysis().fit(X, y).predict_proba(X)


def _prepare_call(prepare, *arguments):
    return prepare(*arguments, "mixwell")[1]


# By name, a function that returns the call to time.
LARGE_CASES = {
    "cores-em-full-gloss_pca128-k64": partial(_prepare_call, prepare_em, "gloss_pca128", "f8", "full", 64),
    "cores-default-kmeans-patches-k256": prepare_kmeans,
    "cores-lloyd-gloss_embeddings-k1024": partial(_prepare_call, prepare_lloyd, "gloss_embeddings", "f4", 1024, 15),
    "cores-qda-patches": prepare_quadratic,
    "cores-em-diag-patches-k200": prepare_diagonal_em,
}
ALL_CASES = LARGE_CASES | {case.name: partial(_prepare_call, case.prepare) for case in CASES}
