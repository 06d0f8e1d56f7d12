"""Priors and concentrations that are labeled or rounded."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import mixwell as mw

X = pd.DataFrame(np.random.default_rng(0).integers(0, 3, (60, 2)), columns=["p", "q"])
Y = np.array(["b", "c", "a"] * 20)
PRIOR_PARAMETERS = [
    (mw.LinearDiscriminantAnalysis, "priors"),
    (mw.QuadraticDiscriminantAnalysis, "priors"),
    (mw.GaussianNB, "priors"),
    *((each, "class_prior") for each in (mw.MultinomialNB, mw.ComplementNB, mw.BernoulliNB, mw.CategoricalNB)),
]


def compute_probabilities(model_type, y=Y, **parameters):
    return model_type(**parameters).fit(X, y).predict_proba(X)


@pytest.mark.parametrize(
    ("model_type", "name"), [*PRIOR_PARAMETERS, (mw.NaiveBayes, "class_alpha"), (mw.MultinomialNB, "class_alpha")]
)
def test_class_parameters_are_matched_by_label(model_type, name, tmp_path):
    expected = compute_probabilities(model_type, **{name: [0.125, 0.25, 0.625]})
    assert not np.allclose(expected, compute_probabilities(model_type))
    by_label = {"c": 0.625, "A ": 0.125, "b": 0.25}
    for value in (by_label, pd.Series(by_label | {"unused": 0}), pd.Series([0.125, 0.25, 0.625])):
        assert_array_equal(compute_probabilities(model_type, **{name: value}), expected)
        mw.save(model_type(**{name: value}).fit(X, Y), tmp_path / "model")
        assert_array_equal(mw.load(tmp_path / "model").fit(X, Y).predict_proba(X), expected)
    by_code = pd.Series([0.625, 0.25, 0.125], index=[2, 1, 0])
    assert_array_equal(compute_probabilities(model_type, [1, 2, 0] * 20, **{name: by_code}), expected)
    with pytest.raises(ValueError, match=f"{name} .* no entry for 'c' and an entry for the unknown 'd'"):
        compute_probabilities(model_type, **{name: pd.Series({"a": 0.5, "b": 0.25, "d": 0.25})})
    with pytest.raises(ValueError, match="several entries for one label: 'A ', 'a'"):
        compute_probabilities(model_type, **{name: by_label | {"a": 0.1}})


@pytest.mark.parametrize(("model_type", "name"), PRIOR_PARAMETERS)
def test_rounded_priors_are_normalized(model_type, name):
    rounded, exact = (model_type(**{name: [value] * 3}).fit(X, Y) for value in (0.33, 1 / 3))
    method = "predict_joint_log_proba" if name == "class_prior" else "predict_proba"
    assert_allclose(getattr(rounded, method)(X), getattr(exact, method)(X), rtol=1e-12)


@pytest.mark.parametrize("model_type", [mw.MultinomialNB, mw.ComplementNB, mw.BernoulliNB, mw.CategoricalNB])
def test_alpha_is_matched_by_feature_name(model_type):
    expected = compute_probabilities(model_type, alpha=[1, 30])
    for alpha in ({"q": 30, "p": 1}, pd.Series({"q": 30, "p": 1}), pd.Series([1, 30])):
        assert_array_equal(compute_probabilities(model_type, alpha=alpha), expected)
    assert_array_equal(model_type(alpha={1: 30, 0: 1}).fit(X.values, Y).predict_proba(X.values), expected)


def test_alpha_is_matched_by_category():
    assert_array_equal(
        compute_probabilities(mw.CategoricalNB, alpha={"q": {2: 9, 0: 1, 1: 4}, "p": 2}),
        compute_probabilities(mw.CategoricalNB, alpha=[2, [1, 4, 9]]),
    )


def test_complement_nb_adds_only_given_priors():
    scores = mw.ComplementNB().fit(X[1:], Y[1:]).predict_joint_log_proba(X)
    model = mw.ComplementNB(class_prior=[0.9, 0.1, 0]).fit(X[1:], Y[1:])
    assert_allclose(scores, X.to_numpy() @ model.feature_log_prob_.T)
    assert_allclose(model.predict_proba(X)[:, :2], softmax(scores[:, :2] + np.log([0.9, 0.1]), axis=1))


def test_posterior_takes_labeled_counts():
    posterior = mw.MultinomialNB().fit(X, Y).class_posterior()
    assert posterior.update_counts({"c": 5, "a": 1}).alpha.tolist() == [21, 20, 25]
    assert posterior.update(["c"]) == posterior.update([2])
