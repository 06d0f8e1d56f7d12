"""Copies of an estimator's attributes, and the location that warnings report."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import mixwell
from support import assert_same_state, make_counts

X, Y = make_counts()


def test_copy_of_the_instance_dictionary_is_independent():
    original = mixwell.KMeans(3, random_state=0).fit(X)
    expected = original.transform(X)
    vars(copied := clone(original)).update(vars(original))
    copied.cluster_centers_[0] += 5
    assert not np.array_equal(copied.transform(X), expected)
    assert_array_equal(original.transform(X), expected)
    original.cluster_centers_[0] += 5
    assert_array_equal(original.transform(X), copied.transform(X))


@pytest.mark.parametrize("model", [mixwell.MultinomialNB(), mixwell.BernoulliNB()], ids=repr)
def test_public_entries_of_vars_rebuild_the_model(model):
    original, copied = clone(model).fit(X, Y), clone(model)
    for name, value in vars(original).items():
        if name.endswith("_"):
            setattr(copied, name, value)
    np.testing.assert_allclose(copied.predict_proba(X), original.predict_proba(X), rtol=1e-12)
    assert_same_state(copied.partial_fit(X, Y), original.partial_fit(X, Y))


def test_array_that_another_edit_outdates_rejects_edits():
    model = mixwell.GaussianMixture(2, random_state=0).fit(X)
    expected, covariances, means = model.score(X), model.covariances_, model.means_
    model.precisions_ *= 2
    edited_score = model.score(X)
    with pytest.raises(ValueError, match="read-only"):
        covariances *= 3
    model.covariances_ = covariances
    assert model.score(X) == pytest.approx(expected, rel=1e-12)
    model.covariances_ /= 2
    assert model.score(X) == pytest.approx(edited_score, rel=1e-12)
    means += 1
    assert model.score(X + 1) == pytest.approx(edited_score, rel=1e-12)


def test_assigned_array_stays_writable_when_it_is_outdated():
    model = mixwell.KMeans(2, metric="cosine", random_state=0).fit(X)
    model.cluster_centers_ = centers = np.eye(2, 5) * 3
    model.predict(X)
    assert centers.flags.writeable
    assert_array_equal(centers, 3 * model.cluster_centers_)


def test_warnings_name_the_callers_file():
    model = mixwell.KMeans(2).fit(pd.DataFrame(X).add_prefix("x"))
    for method in (model.predict, model.transform, model.score, make_pipeline(model).predict):
        with pytest.warns(UserWarning, match="feature names") as caught:
            method(X)
        assert [each.filename for each in caught] == [__file__]
