"""Cases drawn from a seed, over every estimator, method, shape, type and container that scikit-learn shares."""

import importlib
import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

CENTER_METHODS = ["fit", "predict", "transform", "score"]
MIXTURE_METHODS = ["fit", "predict", "predict_proba", "score_samples", "score", "sample"]
CLASSIFIER_METHODS = ["fit", "predict", "predict_proba", "predict_log_proba", "score"]
BAYES_METHODS = [*CLASSIFIER_METHODS, "partial_fit"]
ESTIMATORS = {
    "KMeans": ("cluster", CENTER_METHODS),
    "MiniBatchKMeans": ("cluster", [*CENTER_METHODS, "partial_fit"]),
    "GaussianMixture": ("mixture", [*MIXTURE_METHODS, "bic"]),
    "BayesianGaussianMixture": ("mixture", MIXTURE_METHODS),
    "LinearDiscriminantAnalysis": ("discriminant_analysis", [*CLASSIFIER_METHODS, "transform", "decision_function"]),
    "QuadraticDiscriminantAnalysis": ("discriminant_analysis", [*CLASSIFIER_METHODS, "decision_function"]),
    **dict.fromkeys(
        ["GaussianNB", "MultinomialNB", "ComplementNB", "BernoulliNB", "CategoricalNB"], ("naive_bayes", BAYES_METHODS)
    ),
}
COUNT_MODELS = ("MultinomialNB", "ComplementNB", "BernoulliNB")
ITERATIONS = 5
MAX_BYTES = 2e9
MAX_OPERATIONS = 2e10  # of one pass, so that the peer finishes
MAX_SCORES = 4e7  # rows times components, of which the peer holds several arrays


@dataclass(frozen=True)
class SweepCase:
    estimator: str
    method: str
    covariance_type: str
    n: int
    d: int
    k: int
    dtype: str
    container: str
    weighted: bool
    clustered: bool

    def __str__(self):
        notes = [
            self.covariance_type,
            self.dtype,
            self.container,
            "weighted" * self.weighted,
            "noise" * (not self.clustered),
        ]
        return f"{self.estimator}.{self.method} n={self.n} d={self.d} k={self.k} {' '.join(filter(None, notes))}"

    @property
    def module(self):
        return ESTIMATORS[self.estimator][0]

    @property
    def is_training(self):
        return self.method.endswith("fit")

    @property
    def min_training_rows(self):
        """The fewest rows that scikit-learn can fit."""
        return self.k * (self.d + 5 if self.estimator.startswith("Quadratic") else 2)

    def is_feasible(self):
        has_full_covariances = self.covariance_type in ("full", "tied") or self.estimator.startswith("Quadratic")
        row_operations = self.k * self.d * (
            self.d if has_full_covariances else 1
        ) + self.d**2 * self.estimator.startswith("Linear")
        peer_overhead = 20 if self.module == "mixture" or self.estimator in ("GaussianNB", "CategoricalNB") else 1
        rows = max(self.n, self.min_training_rows)
        return (
            (not self.is_training or self.n >= self.min_training_rows)
            and rows * self.d * 8 <= MAX_BYTES
            and rows * self.k <= MAX_SCORES * (10 if self.is_training and self.module == "cluster" else 1)
            and rows * (row_operations + peer_overhead * self.k * self.d)
            <= MAX_OPERATIONS * (20 if has_full_covariances and self.d >= 200 else 1)
        )


def draw_cases(seed, count):
    rng = np.random.default_rng(seed)

    def draw_log_uniform(low, high):
        return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))

    def draw_choice(options):
        return options[rng.integers(len(options))]

    for index in range(count):
        is_high_dimensional = index % 20 == 19  # full covariances over 200 to 800 features
        name = draw_choice(
            ["GaussianMixture", "QuadraticDiscriminantAnalysis"] if is_high_dimensional else list(ESTIMATORS)
        )
        module, methods = ESTIMATORS[name]
        method = "fit" if rng.random() < 0.2 else draw_choice(methods)
        covariance_type = (
            ("full" if is_high_dimensional else draw_choice(["full", "tied", "diag", "spherical"]))
            if module == "mixture"
            else ""
        )
        container = draw_choice(
            ["C", "Fortran", "pandas", "polars"] + ["sparse"] * (module == "cluster" or name in COUNT_MODELS)
        )
        weighted = module in ("cluster", "naive_bayes") and method.endswith(("fit", "score")) and rng.random() < 0.5
        data_options = draw_choice(["f4", "f8", "u1"]), container, bool(weighted), bool(rng.random() < 0.6)
        while True:
            shape = (
                draw_log_uniform(1, 10**7),
                draw_log_uniform(*(200, 800) if is_high_dimensional else (1, 1000)),
                draw_log_uniform(2, 4000),
            )
            if (case := SweepCase(name, method, covariance_type, *shape, *data_options)).is_feasible():
                yield case
                break


def make_rows(case, n):
    rng, labels = np.random.default_rng(n), np.random.default_rng(n + 1).permutation(n) % case.k
    centers = np.random.default_rng(0).random((case.k, case.d), np.float32)
    X = rng.random((n, case.d), np.float32)
    if case.clustered:
        X += 3 * centers[labels]
    X *= 3 if case.estimator == "CategoricalNB" else 60
    if case.container == "sparse" or case.estimator in COUNT_MODELS:
        X *= rng.random((n, case.d), np.float32) < max(0.05, 3 / case.d)
    X = (np.floor(X) if case.estimator == "CategoricalNB" else X).astype(case.dtype)
    return X, labels


def convert_to_container(X, container):
    names = [f"x{j}" for j in range(X.shape[1])]
    if container == "pandas":
        return importlib.import_module("pandas").DataFrame(X, columns=names)
    if container == "polars":
        return importlib.import_module("polars").DataFrame(X, schema=names, orient="row")
    return {"C": np.ascontiguousarray, "Fortran": np.asfortranarray, "sparse": sparse.csr_matrix}[container](X)


def create_parameters(case, X, iterations):
    """Iterative fits share their iteration count, and their initial centers if the estimator accepts them."""
    initial_centers = X[: case.k] + np.random.default_rng(0).random((case.k, case.d)).astype(
        np.result_type(X, np.float32)
    )
    if case.module == "cluster":
        batches = {"max_no_improvement": None, "random_state": 0} if case.estimator == "MiniBatchKMeans" else {}
        iterations = 1 if batches and len(X) > 10**5 else iterations
        return {"n_clusters": case.k, "init": initial_centers, "n_init": 1, "max_iter": iterations, "tol": 0, **batches}
    if case.module == "mixture":
        common = {
            "n_components": case.k,
            "covariance_type": case.covariance_type,
            "max_iter": iterations,
            "tol": 0,
            "reg_covar": 1.0,
        }
        common |= {"random_state": 0, "init_params": "random_from_data"}
        return common | ({"means_init": initial_centers} if case.estimator == "GaussianMixture" else {})
    return {"CategoricalNB": {"min_categories": 12}, "QuadraticDiscriminantAnalysis": {"reg_param": 0.01}}.get(
        case.estimator, {}
    )


def prepare_call(case, library):
    """Returns the call to time."""
    estimator_type = getattr(importlib.import_module(f"{library}.{case.module}"), case.estimator)
    X, y = make_rows(case, case.n if case.method != "sample" else 1)
    training, classes = (X, y) if case.is_training else make_rows(case, max(case.min_training_rows, 100))
    model, X_input = (
        estimator_type(**create_parameters(case, training, ITERATIONS if case.is_training else 1)),
        convert_to_container(X, case.container),
    )
    options = {"sample_weight": np.random.default_rng(0).uniform(0.5, 2, case.n)} if case.weighted else {}
    if case.method == "partial_fit":
        model.partial_fit(X_input, y, **({"classes": np.arange(case.k)} if case.module == "naive_bayes" else {}))
    elif not case.is_training:
        model.fit(convert_to_container(training, case.container), classes)
    method = getattr(model, case.method)
    arguments = (
        (case.n,)
        if case.method == "sample"
        else (X_input, y)
        if case.is_training or case.method == "score"
        else (X_input,)
    )
    return lambda: method(*arguments, **options)
