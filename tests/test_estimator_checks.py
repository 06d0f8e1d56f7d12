"""scikit-learn's own checks of the estimator protocol."""

import pytest
from sklearn.utils import estimator_checks

import mixwell

ESTIMATORS = [
    mixwell.KMeans(n_clusters=3),
    mixwell.KMeans(n_clusters=3, metric="cosine", n_init=2),
    mixwell.GaussianMixture(),
    mixwell.GaussianMixture(2, covariance_type="tied_spherical", prior="auto"),
    mixwell.MiniBatchKMeans(n_clusters=3),
    mixwell.BalancedKMeans(n_clusters=3),
    mixwell.KMeansSearch(n_clusters=(2, 3)),
    mixwell.BayesianGaussianMixture(n_components=2),
    mixwell.GaussianMixtureSearch(n_components=(1, 2), covariance_types=("tied_spherical", "diag"), n_init=1),
    mixwell.LatentClassMixture(2),
    mixwell.LatentClassSearch(n_components=(1, 2)),
    mixwell.LinearDiscriminantAnalysis(),
    mixwell.LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1),
    mixwell.QuadraticDiscriminantAnalysis(),
    mixwell.MixtureDiscriminantAnalysis(2, "tied"),
    mixwell.GaussianNB(),
    mixwell.MultinomialNB(),
    mixwell.MultinomialNB(estimate="predictive"),
    mixwell.ComplementNB(),
    mixwell.BernoulliNB(),
    mixwell.CategoricalNB(),
    mixwell.NaiveBayes(),
]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def get_expected_failures(estimator):
    if "random_state" not in estimator.get_params():
        return {}
    reason = "repeating rows changes the random initialization; equivalence is tested with a fixed one"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@estimator_checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=get_expected_failures)
@pytest.mark.filterwarnings("ignore:.*are unknown to the model")  # a check predicts on new random numbers
def test_estimator_passes_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_column_names_are_consistent(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", [e for e in ESTIMATORS if hasattr(e, "transform")], ids=repr)
@pytest.mark.parametrize(
    "check", ["check_set_output_transform_pandas", "check_transformer_get_feature_names_out_pandas"]
)
def test_set_output_returns_data_frames(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)
