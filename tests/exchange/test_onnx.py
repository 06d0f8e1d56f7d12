"""Exported graphs run in ONNX Runtime, and reproduce the estimators' results."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler

import mixwell
from mixed_tables import ALL_FAMILIES, make_rows
from mixwell._stats.covariance.types import COVARIANCE_TYPES
from support import add_missing_values, make_blobs, make_blobs_with_outliers, make_counts

CONTINUOUS_MODELS = [
    mixwell.KMeans(3, random_state=0),
    mixwell.MiniBatchKMeans(3, random_state=0),
    *(mixwell.GaussianMixture(3, covariance_type=name, random_state=0) for name in ("full", "tied", "diag")),
    mixwell.BayesianGaussianMixture(n_components=3, random_state=0),
    mixwell.LinearDiscriminantAnalysis(),
    mixwell.LinearDiscriminantAnalysis(solver="eigen"),
    mixwell.QuadraticDiscriminantAnalysis(),
    mixwell.MixtureDiscriminantAnalysis(2, covariance_type="VEI", random_state=0),
    mixwell.GaussianNB(),
    mixwell.NaiveBayes(),
]


def run_graph(proto, X):
    onnx.checker.check_model(proto, full_check=True)
    session = pytest.importorskip("onnxruntime").InferenceSession(proto.SerializeToString())
    return dict(zip([output.name for output in proto.graph.output], session.run(None, {"X": X}), strict=True))


def get_input_dtype(proto):
    return onnx.helper.tensor_dtype_to_np_dtype(proto.graph.input[0].type.tensor_type.elem_type)


def assert_same_results(model, X, dtype="auto", tolerance=1e-6):
    proto = mixwell.to_onnx(model, dtype=dtype)
    outputs = run_graph(proto, X := X.astype(get_input_dtype(proto)))
    assert next(iter(outputs)) == "label"
    assert_array_equal(outputs.pop("label"), model.predict(X))
    methods = {"probabilities": "predict_proba", "distances": "transform", "log_density": "score_samples"}
    assert outputs
    for name, values in outputs.items():
        assert values.dtype == X.dtype
        assert_allclose(values, getattr(model, methods[name])(X), rtol=tolerance, atol=tolerance, err_msg=name)
    return X.dtype


@pytest.mark.parametrize("model", CONTINUOUS_MODELS, ids=repr)
@pytest.mark.parametrize(
    ("dtype", "offset", "input_dtype"), [("f8", 0, "f4"), ("f8", 1e9, "f8"), ("f4", 1e4, "f4")], ids=str
)
def test_graph_matches_model_at_any_offset(model, dtype, offset, input_dtype):
    X, y = make_blobs(separation=2.5)
    model, tolerance = clone(model).fit(X := (X + offset).astype(dtype), y), 1e-5 if dtype == "f4" else 1e-6
    actual_dtype = assert_same_results(model, X, tolerance=tolerance)
    assert actual_dtype == input_dtype or isinstance(model, mixwell.NaiveBayes)  # it always fits in float64


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_graph_matches_every_covariance_type(covariance_type):
    X = make_blobs(120, separation=3)[0] @ np.tril(np.ones((3, 3)))
    model = mixwell.GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X)
    assert_same_results(model, np.vstack([X, 1e6 * X[:3]]))


@pytest.mark.parametrize("model", CONTINUOUS_MODELS[2:], ids=repr)
def test_graph_resolves_close_clusters_beside_distant_one_and_constant_column(model):
    X, y = make_blobs(separation=2.5)
    X = np.column_stack([X + 1e4 * (y[:, None] == 0), np.full(len(X), 0.1)])
    assert_same_results(clone(model).fit(X, y), X, np.float64)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), ([[0], [1e9]] * 100, 1), (0, 1e-50), (0, 1e50)])
def test_graph_resolves_many_centers(offset, scale):
    X = scale * np.random.default_rng(0).normal(size=(200, 3)) + offset
    dtype = assert_same_results(mixwell.KMeans.from_centers(X[:40]), X[40:])
    assert (dtype == np.float32) == ((offset, scale) == (0, 1))


@pytest.mark.parametrize(
    "model",
    [
        mixwell.KMeans(3, metric="cosine", random_state=0),
        mixwell.BalancedKMeans(3, random_state=0),
        mixwell.KMeansSearch(n_clusters=[2, 3], random_state=0),
        mixwell.GaussianMixtureSearch(n_components=[1, 2], covariance_types="tied", random_state=0),
        *(mixwell.MultinomialNB(alpha=alpha) for alpha in (0, 1)),
        *(mixwell.BernoulliNB(alpha=alpha, binarize=1) for alpha in (0, 1)),
        *(mixwell.ComplementNB(class_prior=prior) for prior in (None, [0.1, 0.2, 0.7])),
        *(mixwell.CategoricalNB(alpha=alpha) for alpha in (0, 1)),
        mixwell.NaiveBayes({0: "poisson", 1: "categorical", 3: "poisson"}, alpha=0),
    ],
    ids=repr,
)
def test_graph_matches_model_of_counts_with_zero_probabilities(model):
    X, y = make_counts()
    training = X * (y[:, None] != np.arange(5))  # each class never has one feature
    assert_same_results(clone(model).fit(training, y), np.vstack([X, np.zeros(5), np.full(5, 40)]))


@pytest.mark.parametrize(
    "model",
    [
        mixwell.GaussianMixture(2, covariance_type="tied_spherical", random_state=0),
        mixwell.GaussianNB(),
        mixwell.CategoricalNB(),
        mixwell.NaiveBayes({0: "poisson", 1: "categorical"}),
    ],
    ids=repr,
)
def test_graph_leaves_out_missing_values(model):
    X, y = make_counts()
    assert_same_results(model.fit(X, y), np.vstack([add_missing_values(X), np.full(5, np.nan)]))


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("estimator_type", [mixwell.NaiveBayes, mixwell.LatentClassMixture])
def test_graph_matches_model_of_every_family(estimator_type, alpha):
    X, y = make_rows(ALL_FAMILIES, 300, missing_fraction=0.1)
    model = estimator_type(families=dict(enumerate(ALL_FAMILIES)), alpha=alpha)
    if estimator_type is mixwell.LatentClassMixture:
        model.set_params(n_components=3, init_params="random", n_init=1, random_state=0)
    assert_same_results(model.fit(X[:30], y[:30]), X)


@pytest.mark.parametrize(("covariance_type", "missing_fraction"), [("VEV", 0), ("diag", 0.2)])
def test_graph_labels_noise(covariance_type, missing_fraction):
    X = make_blobs_with_outliers()
    model = mixwell.GaussianMixture(3, covariance_type=covariance_type, noise=True, random_state=0).fit(X)
    assert model.predict(X)[-1] == -1
    assert_same_results(model, add_missing_values(X, missing_fraction))


def test_categories_and_thresholds_keep_their_meaning_in_float32():
    X, y = np.array([[0.1], [0.2], [0.1], [0.3]]), [0, 1, 0, 1]
    assert assert_same_results(mixwell.CategoricalNB().fit(X, y), X) == np.float32
    assert assert_same_results(mixwell.BernoulliNB(binarize=0.1).fit(X, y), X) == np.float32
    X = np.round(10 * X) + 2**30
    assert assert_same_results(mixwell.NaiveBayes({0: "categorical"}).fit(X, y), X) == np.float64


@pytest.mark.parametrize("classes", [["a", "<é>"], [False, True], [-5.0, 3.0], np.array([2, 200], np.uint8)], ids=str)
def test_label_output_holds_classes(classes):
    X, y = make_blobs(k=2)
    assert_same_results(mixwell.LinearDiscriminantAnalysis().fit(X, np.asarray(classes)[y]), X)


@pytest.mark.parametrize(
    "step",
    [
        *(StandardScaler(), StandardScaler(with_mean=False), RobustScaler(), MinMaxScaler(), MaxAbsScaler()),
        *(PCA(2, whiten=True, svd_solver="full"), mixwell.LinearDiscriminantAnalysis()),
    ],
    ids=repr,
)
def test_graph_matches_pipeline_far_from_origin(step):
    X, y = make_blobs(separation=2.5)
    pipeline = make_pipeline(make_pipeline(step, "passthrough"), mixwell.GaussianNB()).fit(X := X + 1e6, y)
    assert assert_same_results(pipeline, X) == np.float64


@pytest.mark.parametrize(
    ("model", "value", "message"),
    [
        (mixwell.KMeans(3), np.nan, "contains NaN"),
        (mixwell.GaussianMixture(), np.nan, "contains NaN"),
        (mixwell.BernoulliNB(), np.nan, "contains NaN"),
        (mixwell.GaussianNB(), np.inf, "contains infinity"),
        (mixwell.QuadraticDiscriminantAnalysis(), 1e200, "not finite"),
        (mixwell.NaiveBayes({0: "poisson"}), -1, "negative numbers"),
        (mixwell.NaiveBayes({0: "poisson"}), 0.5, "must hold integers"),
    ],
    ids=repr,
)
def test_inference_fails_on_invalid_row(model, value, message):
    X, y = make_counts()
    proto = mixwell.to_onnx(model.fit(X, y), dtype=np.float64)
    X[7, 0] = value
    with pytest.raises(Exception, match=message):
        run_graph(proto, X)


def test_graph_records_feature_names_and_follows_edits():
    model = mixwell.KMeans.from_centers(pd.DataFrame({"a": [0.0, 4], "b": [0.0, 0]}))
    model.cluster_centers_[1, 0] = 2
    proto = mixwell.to_onnx(model)
    assert json.loads(proto.metadata_props[0].value) == ["a", "b"]
    assert run_graph(proto, np.float32([[1, 0], [1.5, 0]]))["label"].tolist() == [0, 1]


def test_unsupported_model_raises_with_reason():
    X, y = make_counts()
    for model, error, message in [
        (mixwell.KMeans(), NotFittedError, "not fitted"),
        (sklearn.cluster.KMeans(2).fit(X), TypeError, "from_sklearn"),
        (mixwell.MultinomialNB(estimate="predictive").fit(X, y), ValueError, "log-gamma"),
        (mixwell.NaiveBayes().fit([["a"], ["b"]], [0, 1]), ValueError, "numeric input.*'a'"),
        (make_pipeline(Normalizer(), mixwell.KMeans(2)).fit(X), ValueError, "step Normalizer"),
    ]:
        with pytest.raises(error, match=message):
            mixwell.to_onnx(model)
    with pytest.raises(ValueError, match="dtype"):
        mixwell.to_onnx(mixwell.KMeans(2).fit(X), dtype=np.float16)
