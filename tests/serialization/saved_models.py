"""A small fitted model of each class."""

from pathlib import Path

import numpy as np
import pandas as pd

import mixwell
from mixwell.priors import Dirichlet, NormalInverseWishart

DIRECTORY = Path(__file__).parent
Y = np.array(["né", "b", "$c$"], object)[np.arange(30) % 3]
X = pd.DataFrame(
    (np.arange(90).reshape(30, 3) ** 2 // [7, 11, 13]) % 5 + np.arange(30)[:, None] % 3, columns=["a", "ß", "c"]
)
MIXED = X.assign(c=X["c"].map("kind {}".format), flag=X["a"] > 2)


def get_rows(name):
    return MIXED if name in ("CategoricalNB", "NaiveBayes", "LatentClassMixture", "LatentClassSearch") else X


def fit_all():
    prior = NormalInverseWishart(np.zeros(3), 1, 5, np.eye(3))
    models = [
        mixwell.KMeans(2, metric="cosine", random_state=0),
        mixwell.MiniBatchKMeans(2, random_state=0),
        mixwell.BalancedKMeans(2, size_max=[20, 12], random_state=0),
        mixwell.KMeansSearch(n_clusters=range(1, 4), random_state=0),
        mixwell.GaussianMixture(2, prior=prior, weight_prior=Dirichlet([2, 2]), random_state=0),
        mixwell.BayesianGaussianMixture(n_components=2, covariance_type="tied", random_state=0),
        mixwell.GaussianMixtureSearch(mixwell.GaussianMixture(prior="auto"), range(1, 3), random_state=0),
        mixwell.LatentClassMixture(2, {"a": "poisson"}, random_state=0),
        mixwell.LatentClassSearch(n_components=range(1, 3), random_state=0),
        mixwell.LinearDiscriminantAnalysis(store_covariance=True),
        mixwell.QuadraticDiscriminantAnalysis(store_covariance=True),
        mixwell.MixtureDiscriminantAnalysis(2, "diag", random_state=0),
        mixwell.GaussianNB(),
        mixwell.MultinomialNB(estimate="predictive"),
        mixwell.ComplementNB(),
        mixwell.BernoulliNB(binarize=2),
        mixwell.CategoricalNB(),
        mixwell.NaiveBayes({"a": "poisson"}),
    ]
    return {type(model).__name__: model.fit(get_rows(type(model).__name__), Y) for model in models}


def compute_outputs(model):
    rows = get_rows(type(model).__name__)
    return model.predict_proba(rows) if hasattr(model, "predict_proba") else model.transform(rows)
