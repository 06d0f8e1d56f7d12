"""Simulations of the bootstrap's coverage, the likelihood ratio test's size and the uniformity of `tail_probability`.

Usage: python -m bench.calibration [--repetitions N] [coverage] [size] [tail]
"""

import argparse
import time

import numpy as np
from scipy import stats

from mixwell import GaussianMixture
from mixwell.mixture import likelihood_ratio_test

TRUTH = GaussianMixture.from_parameters(
    [0.6, 0.4], [[0, 0], [3, 1.5]], [[[1, 0.5], [0.5, 1]], [[1, -0.3], [-0.3, 0.5]]]
)


def format_rate(outcomes):
    """The standard error treats each repetition, a row of `outcomes`, as one observation."""
    rates = np.reshape(outcomes, (len(outcomes), -1)).mean(axis=1)
    return f"{rates.mean():.3f} ± {stats.sem(rates):.3f}"


def measure_coverage(n_repetitions):
    is_covered = {"weights": [], "means": [], "covariances": []}
    for seed in range(n_repetitions):
        X = TRUTH.sample(500, seed)[0]
        model = GaussianMixture(2, means_init=TRUTH.means_, random_state=seed).fit(X)
        lower, upper = model.bootstrap(X, 79).interval(0.95)
        for name, outcomes in is_covered.items():
            value = getattr(TRUTH, f"{name}_")
            outcomes.append((getattr(lower, name) <= value) & (value <= getattr(upper, name)))
    for name, outcomes in is_covered.items():
        print(f"Coverage of 95% intervals, {name}: {format_rate(outcomes)}")


def measure_size(n_repetitions):
    rng = np.random.default_rng(0)
    samples = (rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 2]], 100) for _ in range(n_repetitions))
    pvalues = np.array([likelihood_ratio_test(GaussianMixture(1), X, 19, rng).pvalue for X in samples])
    for level in (0.05, 0.2, 0.5):
        print(f"Rejections of a true null hypothesis at level {level}: {format_rate(pvalues <= level)}")


def measure_tail_uniformity(n_repetitions):
    rng = np.random.default_rng(0)
    for d, k, missing_fraction in (2, 3, 0), (4, 5, 0.3), (10, 8, 0.2), (30, 5, 0.03):
        roots = rng.normal(size=(k, d, d)) / np.sqrt(4 * d)
        means, covariances = 2 * rng.normal(size=(k, d)) / np.sqrt(d), roots @ roots.mT + 0.5 * np.eye(d)
        model = GaussianMixture.from_parameters(rng.dirichlet(np.ones(k)), means, covariances)
        X = model.sample(1000 * n_repetitions, rng)[0]
        X[rng.random(X.shape) < missing_fraction] = np.nan
        X = X[~np.isnan(X).all(axis=1)]
        start, probabilities = time.process_time(), model.tail_probability(X)
        rates = ", ".join(f"{np.mean(probabilities < level):.4f} below {level}" for level in (0.001, 0.01, 0.05))
        print(
            f"d={d}, k={k}, {missing_fraction:.0%} missing: {rates}; Kolmogorov distance "
            f"{stats.kstest(probabilities, 'uniform').statistic:.4f}; {time.process_time() - start:.2f} s"
        )


SIMULATIONS = {"coverage": measure_coverage, "size": measure_size, "tail": measure_tail_uniformity}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("simulations", nargs="*", choices=SIMULATIONS)
    parser.add_argument("--repetitions", type=int, default=200)
    arguments = parser.parse_args()
    for name in arguments.simulations or SIMULATIONS:
        SIMULATIONS[name](arguments.repetitions)
