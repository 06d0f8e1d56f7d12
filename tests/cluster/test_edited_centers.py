"""The fitted attributes are the model: every method follows an edit."""

import copy
import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

from mixwell import KMeans, MiniBatchKMeans
from support import make_blobs

X = make_blobs(600, 8, 4)[0]


@pytest.fixture(params=[KMeans, MiniBatchKMeans])
def model(request):
    model = request.param(4, random_state=0).fit(X)
    assert_methods_use(model, model.cluster_centers_.copy())  # fills every cache
    return model


def assert_methods_use(model, centers):
    distances = cdist(X, centers)
    assert_array_equal(model.predict(X), distances.argmin(axis=1))
    assert_array_equal(model.predict(X[:1]), distances[:1].argmin(axis=1))
    assert_allclose(model.transform(X), distances, atol=1e-7)
    assert_array_equal(model.nearest_centers(X, 2)[0], distances.argsort(axis=1)[:, :2])
    assert model.score(X) == pytest.approx(-(distances.min(axis=1) ** 2).sum())
    assert len(model.get_feature_names_out()) == len(centers)


def test_in_place_edit_changes_every_method(model):
    expected = model.cluster_centers_ + np.eye(4, 1) * 3
    model.cluster_centers_[0] += 3
    assert_methods_use(model, expected)


@pytest.mark.parametrize("select", [lambda array: array, lambda array: array[1:3], memoryview])
def test_edits_through_a_retained_reference_are_seen_after_each_call(model, select):
    reference = select(model.cluster_centers_)
    for step in range(3):
        model.predict(X)
        np.asarray(reference)[0] += step + 1
        assert_methods_use(model, copy.deepcopy(model).cluster_centers_)
    assert not np.array_equal(model.predict(X), model.labels_)


def test_assigned_array_stays_connected_to_its_base(model):
    base = X[:9].copy()
    model.cluster_centers_ = base[:6]
    assert_methods_use(model, base[:6])
    base *= 2
    assert_methods_use(model, base[:6])


def test_pending_edit_survives_pickling_and_does_not_reach_copies(model):
    original, before = model.cluster_centers_.copy(), copy.copy(model)
    model.cluster_centers_[:] = X[:4]
    assert_methods_use(pickle.loads(pickle.dumps(model)), X[:4])
    assert_methods_use(before, original)


def test_lazy_result_ignores_later_edits(model):
    expected, lazy = model.predict(X), model.predict(da.from_array(X, (200, -1)))
    model.cluster_centers_[:] = model.cluster_centers_[::-1]
    assert_array_equal(lazy.compute(), expected)


@pytest.mark.parametrize(
    ("centers", "message"),
    [(X[:4, :3], r"shape \(4, 3\)"), (X[0], "2 dimension"), (X[:4] * np.nan, "NaN"), ([["a"] * 8], "real numbers")],
)
def test_invalid_edit_raises_until_it_is_corrected(model, centers, message):
    model.cluster_centers_ = centers
    for _ in range(2):
        with pytest.raises(ValueError, match=f"cluster_centers_.*{message}"):
            model.predict(X)
    model.cluster_centers_ = X[:3].tolist()
    assert_methods_use(model, X[:3])


def test_set_params_affects_only_the_next_fit(model):
    assert_methods_use(model.set_params(metric="cosine", n_clusters=2), model.cluster_centers_)


def test_attributes_can_be_assigned_without_a_fit(model):
    clone = type(model)()
    with pytest.raises(NotFittedError):
        clone.predict(X)
    for name, value in vars(model).items():
        if name.endswith("_"):
            setattr(clone, name, value)
    assert_methods_use(clone, model.cluster_centers_)


def test_labels_can_be_deleted(model):
    del model.labels_
    assert_methods_use(model, model.cluster_centers_)
    assert not hasattr(model, "labels_")


def test_edited_cosine_centers_are_normalized():
    model = KMeans(4, metric="cosine", random_state=0).fit(X)
    model.cluster_centers_ = centers = X[:4] * [[1], [10], [100], [0.1]]
    assert_allclose(model.transform(X), cdist(X, centers, "cosine"), atol=1e-12)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


def test_partial_fit_resumes_from_permuted_centers():
    rows = np.r_[X, X[::4].repeat(5, axis=0)]  # clusters of unequal weight
    plain, permuted = (MiniBatchKMeans(4, random_state=0).fit(rows) for _ in range(2))
    permuted.cluster_centers_ = permuted.cluster_centers_[[2, 0, 3, 1]]
    expected = plain.partial_fit(X + 1).cluster_centers_[[2, 0, 3, 1]]
    assert_allclose(permuted.partial_fit(X + 1).cluster_centers_, expected)
