"""What is timed. For each library a case gives the public call, and the objective of its result."""

from functools import partial

import numpy as np
from scipy import sparse

from . import data
from .clustering_cases import generate_clustering_cases
from .codebook_cases import generate_codebook_cases
from .common import Case, compute_inertia, import_attribute, sample_distinct_rows
from .latent_cases import generate_latent_cases


def prepare_lloyd(name, dtype, k, n_iter, library):
    X = data.load_rows(name, dtype)
    initial_centers = sample_distinct_rows(X, k)

    def fit_faiss():
        import faiss

        model = faiss.Kmeans(X.shape[1], k, niter=n_iter, max_points_per_centroid=len(X))
        model.train(X, init_centroids=initial_centers)
        return model.centroids

    def fit_superkmeans():  # it is approximate, and chooses its own initial centers
        from superkmeans import SuperKMeans

        no_sampling = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X), "hierarchical": False}
        return SuperKMeans(k, X.shape[1], iters=n_iter, early_termination=False, **no_sampling).train(X)

    def fit_estimator():
        return (
            import_attribute(library, "cluster", "KMeans")(k, init=initial_centers, max_iter=n_iter, tol=0)
            .fit(X)
            .cluster_centers_
        )

    return (
        X,
        {"faiss": fit_faiss, "superkmeans": fit_superkmeans}.get(library, fit_estimator),
        partial(compute_inertia, X),
    )


def prepare_em(name, dtype, covariance_type, k, library):
    X = data.load_rows(name, dtype)
    means, weights, variances = sample_distinct_rows(X, k), np.full(k, 1 / k), X.var(axis=0, dtype=float) + 1e-6
    if library == "oneDAL":
        import daal4py

        covariances = [np.diag(variances) if covariance_type == "full" else variances[None].copy() for _ in range(k)]
        storage = "full" if covariance_type == "full" else "diagonal"
        algorithm = partial(daal4py.em_gmm, k, maxIterations=10, accuracyThreshold=0, covarianceStorage=storage)
        return (
            X,
            lambda: algorithm().compute(X, weights[None], means, covariances),
            partial(_compute_onedal_log_likelihood, X, covariance_type),
        )
    precisions = {
        "full": np.tile(np.diag(1 / variances), (k, 1, 1)),
        "tied": np.diag(1 / variances),
        "diag": np.tile(1 / variances, (k, 1)),
        "spherical": np.full(k, 1 / variances.mean()),
    }[covariance_type]
    initial_parameters = {
        "weights_init": weights.astype(dtype),
        "means_init": means,
        "precisions_init": precisions.astype(dtype),
    }
    model = import_attribute(library, "mixture", "GaussianMixture")(
        k, covariance_type=covariance_type, tol=0, max_iter=10, **initial_parameters
    )
    return X, lambda: model.fit(X), lambda fitted: fitted.score(X)


def _compute_onedal_log_likelihood(X, covariance_type, result):
    """Uses SciPy, since mixwell may not be installed in the peer's interpreter."""
    from scipy.special import logsumexp
    from scipy.stats import Covariance, multivariate_normal

    if covariance_type == "full":
        covariances = [Covariance.from_cholesky(np.linalg.cholesky(matrix)) for matrix in result.covariances]
    else:
        covariances = [Covariance.from_diagonal(variances[0]) for variances in result.covariances]
    log_densities = [multivariate_normal.logpdf(X, *pair) for pair in zip(result.means, covariances, strict=True)]
    return logsumexp(log_densities, axis=0, b=result.weights.T).mean()


def prepare_default_fit(name, dtype, module, model, k, library):
    """Every library gets the same few seeds, since the iteration count and the objective vary by seed."""
    X, estimator_type = data.load_rows(name, dtype), import_attribute(library, module, model)

    def compute_objective(fits):
        return np.mean(
            [compute_inertia(X, fit.cluster_centers_) if module == "cluster" else fit.score(X) for fit in fits]
        )

    return X, lambda: [estimator_type(k, random_state=seed).fit(X) for seed in range(3)], compute_objective


def prepare_seeding(name, dtype, k, library):
    X, kmeans_plusplus = data.load_rows(name, dtype), import_attribute(library, "cluster", "kmeans_plusplus")

    def compute_objective(seeds):
        return np.mean([compute_inertia(X, centers) for centers in seeds])

    return X, lambda: [kmeans_plusplus(X, k, random_state=seed)[0] for seed in range(3)], compute_objective


def prepare_prediction(name, dtype, k, n_rows, library):
    X = data.load_rows(name, dtype)
    initial_centers = sample_distinct_rows(X, k)
    model = import_attribute(library, "cluster", "KMeans")(k, init=initial_centers, max_iter=1).fit(initial_centers)
    X = np.resize(X, (n_rows, X.shape[1]))
    return X, lambda: model.predict(X), lambda labels: float(labels.mean())


def compute_centroid_index(centers, true_centers):
    """The number of true clusters without a fitted center, or the reverse (Fränti, Rezaei and Zhao)."""
    squared_distances = ((centers[:, None] - true_centers) ** 2).sum(axis=2)
    return max(len(centers) - len(set(squared_distances.argmin(axis=axis))) for axis in (0, 1))


def prepare_true_clusters(name, library):
    """The objective is the number of seeds, of 20, that find every true cluster."""
    X, labels = (np.loadtxt(data.find_external_file(f"data/sipu/{name}.{suffix}.gz")) for suffix in ("data", "labels0"))
    true_centers = np.array([X[labels == label].mean(axis=0) for label in np.unique(labels)])
    estimator_type = import_attribute(library, "cluster", "KMeans")

    def compute_objective(fits):
        return sum(compute_centroid_index(fit.cluster_centers_, true_centers) == 0 for fit in fits)

    return (
        X,
        lambda: [estimator_type(len(true_centers), random_state=seed).fit(X) for seed in range(20)],
        compute_objective,
    )


def prepare_classification(name, dtype, module, model, peer_settings, library):
    """`fit`, then `predict_proba`. The objective is the mean probability of the true class."""
    X, y = data.load(name)
    X = X.astype(dtype) if sparse.issparse(X) else np.ascontiguousarray(X, dtype)
    estimator_type = partial(
        import_attribute(library, module, model), **({} if library == "mixwell" else peer_settings)
    )
    codes = np.unique(y, return_inverse=True)[1]
    return (
        X,
        lambda: estimator_type().fit(X, y).predict_proba(X),
        lambda probabilities: probabilities[np.arange(len(y)), codes].mean(),
    )


def prepare_variational(library):
    X, estimator_type = (
        data.load_rows("flights_dithered", "f8"),
        import_attribute(library, "mixture", "BayesianGaussianMixture"),
    )
    model = estimator_type(n_components=16, tol=0, max_iter=10, random_state=0)
    return X, lambda: model.fit(X), lambda fitted: fitted.score(X)


def prepare_missing_values(library):
    """To compare with the EM case on the same rows without missing values; no peer accepts missing values."""
    X, call, compute_objective = prepare_em("flights_dithered", "f8", "full", 16, library)
    X[np.random.default_rng(2).random(X.shape) < 0.1] = np.nan
    return X, call, compute_objective


def prepare_search(name, library):
    """scikit-learn's four covariance types, with n_init=5, run to about the same accuracy."""
    load_csv = partial(np.loadtxt, delimiter=",", skiprows=1)
    X = data.load_rows(name, "f8") if name == "iris" else load_csv(data.find_external_file("reference/faithful.csv"))
    covariance_types = ("full", "tied", "diag", "spherical")
    if library == "mixwell":
        model = import_attribute(library, "mixture", "GaussianMixtureSearch")(
            covariance_types=covariance_types, random_state=0
        )
        return X, lambda: model.fit(X).best_criterion_, float
    estimator_type = import_attribute(library, "mixture", "GaussianMixture")
    estimator_type = partial(estimator_type, n_init=5, tol=0.01 / 12 / len(X), max_iter=10_000, random_state=0)
    return (
        X,
        lambda: min(
            estimator_type(k, covariance_type=covariance_type).fit(X).bic(X)
            for k in range(1, 10)
            for covariance_type in covariance_types
        ),
        float,
    )


def _generate_cases():
    common_libraries = ("mixwell", "scikit-learn")
    for name, dtype, covariance_type, k, target_ratio in [
        ("pixels_dithered", "f8", "full", 16, 3),
        ("flights_dithered", "f8", "full", 16, 3),
        ("fashion_pca", "f8", "full", 20, 3),
        ("noise_200000_13", "f8", "full", 11, 3),
        ("noise_6400_36", "f8", "full", 7, 3),
        ("fashion_pca", "f8", "diag", 64, 3),
        ("fashion_pca", "f8", "tied", 20, 10),
        ("fashion_pca", "f8", "spherical", 64, 10),
        ("gloss_embeddings", "f4", "diag", 64, 3),
    ]:
        peers = ("oneDAL",) if covariance_type in ("full", "diag") and dtype == "f8" else ()
        yield Case(
            f"em-{name}-{dtype}-{covariance_type}-k{k}",
            target_ratio,
            common_libraries + peers,
            partial(prepare_em, name, dtype, covariance_type, k),
        )
    for name, dtype, k, n_iter, target_ratio in [
        ("pixels", "f4", 64, 30, 3),
        ("flights", "f8", 32, 30, 3),
        ("fashion_pca", "f4", 100, 30, 3),
        ("fashion", "f4", 10, 20, 3),
        ("fashion", "f4", 256, 20, 3),
        ("gloss_embeddings", "f4", 1024, 15, 3),
        ("gloss_tfidf", "f8", 100, 10, 3),
        ("noise_200000_32", "f4", 100, 20, 2),
        ("noise_50000_256", "f4", 64, 20, 2),
    ]:
        peers = ("intelex", "faiss", "superkmeans") if dtype == "f4" else ("intelex",)
        yield Case(
            f"lloyd-{name}-{dtype}-k{k}",
            target_ratio,
            common_libraries + peers,
            partial(prepare_lloyd, name, dtype, k, n_iter),
        )
    for name, dtype, k in [("flights", "f8", 32), ("fashion", "f4", 100), ("iris", "f8", 3)]:
        prepare = partial(prepare_default_fit, name, dtype, "cluster", "KMeans", k)
        yield Case(f"default-kmeans-{name}-{dtype}-k{k}", 2, (*common_libraries, "intelex"), prepare)
    for name, dtype, k in [
        ("pixels", "f4", 64),
        ("flights", "f8", 32),
        ("fashion", "f8", 50),
        ("gloss_tfidf", "f8", 50),
    ]:
        yield Case(f"seeding-{name}-{dtype}-k{k}", 5, common_libraries, partial(prepare_seeding, name, dtype, k))
    for name, dtype, n_rows in [("flights", "f8", 1), ("flights", "f8", 10**6), ("fashion_pca", "f4", 10**6)]:
        yield Case(
            f"predict-{name}-{dtype}-k100-n{n_rows}",
            2,
            common_libraries,
            partial(prepare_prediction, name, dtype, 100, n_rows),
        )
    for name in ("s1", "s3", "a3", "unbalance", "birch1", "birch2"):
        yield Case(f"true-clusters-{name}", 1, common_libraries, partial(prepare_true_clusters, name))
    for name, dtype, k in [("flights", "f8", 32), ("fashion_pca", "f4", 100), ("fashion", "f4", 100)]:
        prepare = partial(prepare_default_fit, name, dtype, "cluster", "MiniBatchKMeans", k)
        yield Case(f"minibatch-{name}-{dtype}-k{k}", 3, common_libraries, prepare)
    for name, k in [("iris", 3), ("flights_dithered", 16)]:
        prepare = partial(prepare_default_fit, name, "f8", "mixture", "GaussianMixture", k)
        yield Case(f"default-mixture-{name}-f8-k{k}", 2, common_libraries, prepare)
    yield Case("variational-flights_dithered-f8-k16", 10, common_libraries, prepare_variational)
    yield Case("missing-flights_dithered-f8-full-k16", 0, ("mixwell",), prepare_missing_values)
    for name in ("faithful", "iris"):
        yield Case(f"search-{name}", 10, common_libraries, partial(prepare_search, name))
    for name, dtype, module, model, peer_settings, target_ratio in [
        ("fashion", "f8", "discriminant_analysis", "LinearDiscriminantAnalysis", {"solver": "lsqr"}, 2),
        ("fashion_pca", "f8", "discriminant_analysis", "QuadraticDiscriminantAnalysis", {"solver": "eigen"}, 3),
        ("fashion", "f4", "naive_bayes", "GaussianNB", {}, 3),
        ("gloss_counts", "i8", "naive_bayes", "MultinomialNB", {}, 3),
        ("gloss_counts", "i8", "naive_bayes", "BernoulliNB", {}, 3),
        ("flights_categorical", "i8", "naive_bayes", "CategoricalNB", {}, 3),
    ]:
        prepare = partial(prepare_classification, name, dtype, module, model, peer_settings)
        yield Case(f"classify-{model}-{name}-{dtype}", target_ratio, common_libraries, prepare)


CASES = [*generate_codebook_cases(), *generate_clustering_cases(), *generate_latent_cases(), *_generate_cases()]
