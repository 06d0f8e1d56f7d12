"""The families of NaiveBayes against the classifiers of one family, its class priors and its posteriors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mixed_tables import ALL_FAMILIES, make_rows, read_components
from mixwell import BernoulliNB, CategoricalNB, MultinomialNB, NaiveBayes
from reference import latent_classes as reference

BY_INDEX = dict(enumerate(ALL_FAMILIES))


@pytest.mark.parametrize(("family", "peer_type"), [("bernoulli", BernoulliNB), ("multinomial", MultinomialNB)])
def test_family_matches_its_classifier(family, peer_type):
    X, y = make_rows(["poisson"] * 5, 60)
    settings = {"alpha": 0.5, "class_prior": {2: 0.7, 0: 0.2, 1: 0.1}}
    actual, expected = NaiveBayes(family, **settings).fit(X, y), peer_type(**settings).fit(X, y)
    assert_allclose(actual.predict_log_proba(X), expected.predict_log_proba(X), atol=1e-10)
    posterior = expected.posterior(3, 1) if family == "bernoulli" else expected.posterior(1)
    assert_allclose(actual.posterior(3, 1).alpha, posterior.alpha)
    assert_allclose(actual.posterior(3, 1).mean, posterior.mean)


def test_joint_log_probability_of_stream_matches_reference():
    X, y = make_rows(ALL_FAMILIES, 90, missing_fraction=0.1)
    model, stream = NaiveBayes(BY_INDEX).fit(X, y), NaiveBayes(BY_INDEX)
    for rows in np.split(np.arange(90), [1, 40]):
        stream.partial_fit(X[rows], y[rows], classes=range(3))
    components = read_components(model, ALL_FAMILIES)
    expected = [[reference.compute_row_score(ALL_FAMILIES, each, row) for each in components] for row in X.tolist()]
    assert_allclose(stream.predict_joint_log_proba(X), np.array(expected) + np.log(1 / 3), rtol=1e-9)


def test_posteriors_hold_the_rows_of_the_class():
    X, y = make_rows(ALL_FAMILIES, 90)
    model, rows = NaiveBayes(BY_INDEX, var_smoothing="auto").fit(X, y).set_params(alpha=5), X[y == 1]
    assert_allclose(model.posterior(1, 1).alpha, CategoricalNB().fit(X[:, [1]], y).posterior(0, 1).alpha)
    gamma = model.posterior(3, 1)
    assert (gamma.shape, gamma.rate) == pytest.approx((rows[:, 3].sum() + 1, 30 + 1 / X[:, 3].mean()))
    for column, values in [(0, rows[:, 0]), (4, np.log(rows[:, 4]))]:
        posterior = model.posterior(column, 1)
        assert (posterior.location, posterior.mean_precision) == pytest.approx((values.mean(), 30))
        assert posterior.scale / posterior.shape == pytest.approx(values.var(ddof=1))
