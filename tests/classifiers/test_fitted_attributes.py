"""An edit of a fitted attribute takes effect in every method, or raises."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.base import clone

import mixwell
from mixwell import LinearDiscriminantAnalysis as LDA
from support import assert_same_state, get_fitted_attributes, make_blobs, make_counts

X, Y = make_counts()
DISCRIMINANT_READ_ONLY = "covariance_ explained_variance_ratio_"
MODELS = {  # each with its read-only attributes
    "lda": (LDA(store_covariance=True), DISCRIMINANT_READ_ONLY),
    "lda_lsqr": (LDA("lsqr"), DISCRIMINANT_READ_ONLY),
    "qda": (mixwell.QuadraticDiscriminantAnalysis(store_covariance=True), "scalings_ rotations_"),
    "gaussian": (mixwell.GaussianNB(), "class_count_ epsilon_"),
    "multinomial": (mixwell.MultinomialNB(estimate="predictive"), "class_count_ feature_count_"),
    "complement": (mixwell.ComplementNB(), "class_count_ feature_count_ feature_all_ class_log_prior_"),
    "bernoulli": (mixwell.BernoulliNB(binarize=1), "class_count_ feature_count_"),
    "categorical": (mixwell.CategoricalNB(), "class_count_ category_count_ n_categories_"),
    "mixed": (mixwell.NaiveBayes({0: "poisson", 1: "categorical"}), "class_count_ families_"),
}
each_model = pytest.mark.parametrize("name", MODELS)


def fit_model(name):
    return clone(MODELS[name][0]).fit(X, Y)


def compute_outputs(model):
    methods = [
        "predict",
        "predict_proba",
        "predict_log_proba",
        "predict_joint_log_proba",
        "decision_function",
        "transform",
    ]
    return {method: getattr(model, method)(X) for method in methods if hasattr(model, method)}


def assert_methods_agree(model):
    scores = (model.decision_function if hasattr(model, "decision_function") else model.predict_joint_log_proba)(X)
    assert_allclose(model.predict_proba(X), special.softmax(scores, axis=1), atol=1e-10)
    assert_allclose(model.predict_log_proba(X), special.log_softmax(scores, axis=1), atol=1e-9)
    assert_array_equal(model.predict(X), model.classes_[scores.argmax(axis=1)])
    assert model.score(X, Y) == np.mean(model.predict(X) == Y)
    if hasattr(model, "decision_surface"):
        assert_allclose(model.decision_surface(*model.classes_[:2])(X), scores[:, 0] - scores[:, 1], atol=1e-9)
    if isinstance(model, LDA):
        assert_allclose(scores, X @ model.coef_.T + model.intercept_, atol=1e-9)
        assert_allclose(model.transform(X), (X - model.xbar_) @ model.scalings_, atol=1e-9)


def edit_in_place(value):
    array = value[0] if isinstance(value, list) else value
    array.flat[0] = 99 if array.dtype.kind in "iu" or array.flat[0] == 0 else 1.5 * array.flat[0]


@each_model
@pytest.mark.parametrize("in_place", [True, False])
def test_every_edit_takes_effect_or_raises(name, in_place, tmp_path):
    for attribute in get_fitted_attributes(fit_model(name)).keys() - {"n_features_in_"}:
        model = fit_model(name)
        original, value = compute_outputs(model), getattr(model, attribute)
        if attribute in MODELS[name][1].split():
            if not in_place:
                with pytest.raises(AttributeError, match=f"{attribute} of a fitted .* is read-only"):
                    setattr(model, attribute, 7)
            elif isinstance(value, list | np.ndarray):
                with pytest.raises(ValueError, match="read-only"):
                    edit_in_place(value)
            continue
        if isinstance(value, np.ndarray) and not value.size:  # the parameters of a family that has no column
            continue
        value = value if in_place else copy.deepcopy(value)
        edit_in_place(value)
        if not in_place:
            setattr(model, attribute, value)
        outputs = compute_outputs(model)
        assert not all(np.allclose(outputs[method], original[method]) for method in outputs), attribute
        np.testing.assert_equal(getattr(model, attribute), value)
        assert_methods_agree(model)
        mixwell.save(model, tmp_path / "model")
        np.testing.assert_equal(compute_outputs(mixwell.load(tmp_path / "model")), outputs)


@each_model
def test_copied_attributes_give_the_same_model(name):
    fitted, copied = fit_model(name), clone(MODELS[name][0])
    for attribute, value in get_fitted_attributes(fitted).items():
        setattr(copied, attribute, value)
    actual = compute_outputs(copied)
    for method, expected in compute_outputs(fitted).items():
        assert_allclose(actual[method], expected, atol=1e-9, err_msg=method)


@each_model
def test_partial_fit_replaces_edits_and_follows_renamed_classes(name):
    model, expected, labels = fit_model(name), fit_model(name).partial_fit(X[:50], Y[:50]), np.array(["z", "a", "m"])
    model.classes_ = labels
    edit_in_place(
        next(getattr(model, each) for each in ("means_", "theta_", "feature_log_prob_") if hasattr(model, each))
    )
    model.partial_fit(X[:50], labels[Y[:50]], classes=["a", "m", "z"])
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-12)
    assert_array_equal(model.predict(X), labels[expected.predict(X)])


@each_model
def test_set_params_affects_only_the_next_fit(name):
    def compute_posteriors():
        arguments = {"multinomial": [0], "bernoulli": [1, 0], "categorical": [1, 0]}.get(name)
        return arguments and (model.posterior(*arguments), model.class_posterior())

    model = fit_model(name)
    outputs, posteriors = compute_outputs(model), compute_posteriors()
    changes = {"solver": "eigen", "n_components": 1, "binarize": 3, "alpha": 9, "class_alpha": 4, "estimate": "mle"}
    model.set_params(**{key: changes[key] for key in changes.keys() & model.get_params().keys()})
    np.testing.assert_equal(compute_outputs(model), outputs)
    assert compute_posteriors() == posteriors


@pytest.mark.parametrize("solver", ["svd", "lsqr"])
@pytest.mark.parametrize("k", [2, 3])
def test_lda_keeps_its_precision_far_from_the_origin_after_an_intercept_edit(solver, k):
    rows, labels = make_blobs(k=k, separation=2)
    model = LDA(solver).fit(rows := rows + 1e7, labels)
    scores, intercept = model.predict_log_proba(rows), model.intercept_[-1]
    model.intercept_[-1] += 2
    scores[:, -1] += model.intercept_[-1] - intercept
    assert_allclose(model.predict_proba(rows), special.softmax(scores, axis=1), atol=1e-12)


@pytest.mark.parametrize("solver", ["svd", "lsqr"])
@pytest.mark.parametrize("k", [2, 3])
def test_lda_with_edited_means_and_priors_follows_bayes_rule(solver, k):
    rows, labels = make_blobs(k=k, separation=2)
    model = LDA(solver, priors=np.arange(k) / np.arange(k).sum()).fit(rows, labels)
    covariance = model.covariance_ if solver == "lsqr" else LDA(store_covariance=True).fit(rows, labels).covariance_
    model.means_[1] += 0.5
    model.priors_ = np.arange(1, k + 1) / 10
    joint = np.transpose([stats.multivariate_normal(mean, covariance).logpdf(rows) for mean in model.means_])
    assert_allclose(model.predict_proba(rows), special.softmax(joint + np.log(model.priors_), axis=1), atol=1e-10)
    assert_allclose(model.decision_function(rows), (rows @ model.coef_.T + model.intercept_).squeeze(), atol=1e-10)


def test_lda_predicts_from_assigned_coefficients():
    model = LDA()
    model.coef_, model.intercept_, model.classes_ = [[1, -1]], [0.5], ["no", "yes"]
    assert_allclose(model.predict_proba([[2, 1]])[0, 1], special.expit(1.5))
    assert model.predict([[0, 1], [1, 0]]).tolist() == ["no", "yes"]
    with pytest.raises(ValueError, match="attributes were assigned"):
        model.partial_fit([[0, 1]], ["no"])


def test_posteriors_follow_edited_probabilities():
    multinomial, bernoulli = fit_model("multinomial"), fit_model("bernoulli")
    total = multinomial.posterior(1).alpha.sum()
    multinomial.feature_log_prob_[1], multinomial.class_log_prior_ = np.log(0.2), np.log([0.5, 0.25, 0.25])
    assert_allclose(multinomial.posterior(1).alpha, np.full(5, total / 5))
    assert_allclose(multinomial.class_posterior().alpha, [150, 75, 75])
    bernoulli.feature_log_prob_[1, 2] = np.log(0.25)
    assert bernoulli.posterior(2, 1).alpha == pytest.approx(102 / 4)


@pytest.mark.parametrize(
    ("name", "attribute", "value", "message"),
    [
        ("lda", "intercept_", [0, 1], "intercept_ has shape"),
        ("lda", "classes_", [0, 0, 1], "one value twice"),
        ("qda", "covariance_", np.zeros((3, 5, 5)), "positive-definite"),
        ("gaussian", "var_", np.zeros((3, 5)), "var_ must be positive"),
        ("bernoulli", "feature_log_prob_", np.ones((3, 5)), "at most 0"),
        ("categorical", "categories_", [[0]] * 5, "categories_ has the shapes"),
        ("mixed", "rates_", -np.ones((3, 1)), "rates_ must be non-negative"),
    ],
)
def test_invalid_edit_raises_until_corrected(name, attribute, value, message):
    model = fit_model(name)
    original = getattr(model, attribute)
    setattr(model, attribute, value)
    with pytest.raises(ValueError, match=message):
        model.predict(X)
    setattr(model, attribute, original)
    assert_array_equal(model.predict_proba(X), fit_model(name).predict_proba(X))
    assert_same_state(model, fit_model(name))
