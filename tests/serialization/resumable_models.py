"""Models whose files cover float32, high-dimensional LDA, missing values and `partial_fit`, with a batch to resume on.

The files in version_1/resumable/ were written by mixwell 0.1.0, and never change. results.npz has the outputs of each
model as saved and after `Case.resume`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import mixwell
from mixwell.priors import Dirichlet

ROW_COUNT, TRAINING_ROW_COUNT = 360, 240
Y = np.arange(ROW_COUNT) % 3


def make_uniform(feature_count):
    """Values in [0, 1) from integer arithmetic, which no change to a random generator can alter."""
    indices = np.arange(ROW_COUNT * feature_count).reshape(ROW_COUNT, feature_count)
    return (indices**3 * 7919 + indices * 104_729) % 1_000_003 / 1_000_003


DENSE = 3 * make_uniform(4) + 2 * np.eye(4)[Y] + 10
FLOAT32 = DENSE.astype(np.float32)
MISSING = np.where(make_uniform(5)[:, 1:] < 0.1, np.nan, DENSE)
HIGH_DIMENSIONAL = make_uniform(60) + 0.2 * np.eye(60)[Y]
COUNTS = np.floor(4 * make_uniform(5) ** 2 + np.eye(5)[Y])
CODES = np.where(make_uniform(6)[:, 1:] < 0.1, np.nan, COUNTS)
TABLE = pd.DataFrame(
    {
        "length": MISSING[:, 0],
        "color": np.array(["red", "green", "blue", None, "gray"], object)[COUNTS[:, 1].astype(int)],
        "visits": CODES[:, 2],
        "empty_at_first": np.where(np.arange(ROW_COUNT) < TRAINING_ROW_COUNT, np.nan, DENSE[:, 1]),
    }
)


@dataclass(frozen=True)
class Case:
    create_model: Callable
    X: object
    streamed: bool = False  # whether the saved model came from `partial_fit`
    training_row_count: int = TRAINING_ROW_COUNT

    def fit(self):
        model, stop = self.create_model(), self.training_row_count
        if not self.streamed:
            return model.fit(self.X[:stop], Y[:stop])
        classes = {"classes": [0, 1, 2, 3]} if hasattr(model, "predict_log_proba") else {}
        model.partial_fit(self.X[: stop // 2], Y[: stop // 2], **classes)
        return model.partial_fit(self.X[stop // 2 : stop], Y[stop // 2 : stop])

    def resume(self, model):
        """Continue training on the held-out rows: by `partial_fit`, or else by a warm start."""
        X, y = self.X[TRAINING_ROW_COUNT:], Y[TRAINING_ROW_COUNT:]
        if hasattr(model, "partial_fit"):
            return model.partial_fit(X, y)
        start = {"init": model.cluster_centers_} if hasattr(model, "cluster_centers_") else {"warm_start": True}
        return model.set_params(**start).fit(X)

    def compute_results(self, model):
        """The output of each prediction method on the first rows."""
        methods = ("predict", "predict_proba", "transform", "decision_function", "score_samples", "impute")
        return {method: getattr(model, method)(self.X[:70]) for method in methods if hasattr(model, method)}


def create_mixture(covariance_type, **parameters):
    return lambda: mixwell.GaussianMixture(3, covariance_type=covariance_type, random_state=0, **parameters)


def create_minibatch(**parameters):
    return lambda: mixwell.MiniBatchKMeans(3, random_state=0, **parameters)


def create_lda(**parameters):
    return lambda: mixwell.LinearDiscriminantAnalysis(**parameters)


CASES = {
    "kmeans_float32": Case(lambda: mixwell.KMeans(3, random_state=0), FLOAT32),
    "minibatch_float32": Case(create_minibatch(), FLOAT32),
    "minibatch_streamed": Case(create_minibatch(reassignment_ratio=0.9), DENSE, streamed=True),
    "minibatch_cosine": Case(create_minibatch(metric="cosine", compute_labels=False), COUNTS, streamed=True),
    "mixture_float32": Case(create_mixture("full"), FLOAT32),
    "mixture_missing": Case(create_mixture("full"), MISSING),
    "mixture_streamed": Case(create_mixture("tied"), DENSE, streamed=True),
    "mixture_streamed_missing": Case(create_mixture("diag"), MISSING, streamed=True),
    "mixture_prior": Case(create_mixture("spherical", prior="auto", weight_prior=Dirichlet([2, 2, 2])), DENSE),
    "mixture_tied_spherical": Case(create_mixture("tied_spherical", tol=1e-3), FLOAT32),
    "mixture_from_parameters": Case(create_mixture("tied_diag"), DENSE),
    "variational_float32": Case(lambda: mixwell.BayesianGaussianMixture(n_components=3, random_state=0), FLOAT32),
    "lda_float32": Case(create_lda(), FLOAT32),
    "lda_high_dimensional": Case(create_lda(), HIGH_DIMENSIONAL, training_row_count=30),
    "lda_streamed": Case(create_lda(solver="eigen", shrinkage=0.2), DENSE, streamed=True),
    "lda_priors": Case(create_lda(solver="lsqr", priors=[0.5, 0.3, 0.2]), DENSE),
    "qda_float32": Case(mixwell.QuadraticDiscriminantAnalysis, FLOAT32),
    "qda_streamed": Case(mixwell.QuadraticDiscriminantAnalysis, DENSE, streamed=True),
    "gaussian_nb_float32": Case(mixwell.GaussianNB, FLOAT32),
    "gaussian_nb_missing": Case(mixwell.GaussianNB, MISSING, streamed=True),
    "multinomial_nb_streamed": Case(lambda: mixwell.MultinomialNB(alpha=0), COUNTS, streamed=True),
    "complement_nb_streamed": Case(lambda: mixwell.ComplementNB(norm=True), COUNTS, streamed=True),
    "bernoulli_nb_streamed": Case(lambda: mixwell.BernoulliNB(alpha=0, binarize=0.5), COUNTS, streamed=True),
    "categorical_nb_missing": Case(lambda: mixwell.CategoricalNB(class_alpha=1), CODES, streamed=True),
    "naive_bayes_missing": Case(lambda: mixwell.NaiveBayes({"visits": "poisson"}), TABLE, streamed=True),
}
