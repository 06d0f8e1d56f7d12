"""Posteriors against their formulas, numerical integrals and seeded simulations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from mixwell.priors import Beta, Dirichlet, Gamma, NormalInverseGamma, NormalInverseWishart, NormalMean, Pareto
from reference import gaussian, naive_bayes

WISHART = NormalInverseWishart([1, -1], 0.5, 6, [[2, 0.5], [0.5, 1]])
SCALAR_CASES = [
    (Beta(2, 3), [1, 0, 1, 1], stats.bernoulli.pmf, Beta(5, 4)),
    (Gamma(2, 0.5), [3, 0, 4], stats.poisson.pmf, Gamma(9, 3.5)),
    (NormalMean(1, 4, 2), [0.5, 3, 2], lambda x, mean: stats.norm.pdf(x, mean, 2**0.5), NormalMean(12 / 7, 4 / 7, 2)),
    (Pareto(2, 3), [1, 2.5, 0.5], lambda x, high: stats.uniform.pdf(x, 0, high), Pareto(2.5, 6)),
]
ALL_CASES = [case[:2] for case in SCALAR_CASES] + [
    (Dirichlet([1, 2, 0.5]), [2, 0, 0, 1]),
    (NormalInverseGamma(1, 2, 3, 4), [0.5, 3, 2]),
    (WISHART, [[0, 1], [2, 2], [-1, 0.5]]),
]


def assert_same_prior(a, b):
    assert type(a) is type(b)
    for name, value in vars(a).items():
        assert_allclose(value, getattr(b, name), rtol=1e-12)


@pytest.mark.parametrize(("prior", "x", "likelihood", "expected"), SCALAR_CASES)
def test_scalar_posterior_matches_numerical_integration(prior, x, likelihood, expected):
    posterior = prior.update(x)
    assert_same_prior(posterior, expected)

    def compute_joint_density(parameter):
        return prior.to_scipy().pdf(parameter) * likelihood(x, parameter).prod()

    support = posterior.to_scipy().support()
    evidence = integrate.quad(compute_joint_density, *support)[0]
    assert prior.log_evidence(x) == pytest.approx(np.log(evidence))
    assert posterior.mean == pytest.approx(
        integrate.quad(lambda t: t * compute_joint_density(t), *support)[0] / evidence
    )
    assert integrate.quad(compute_joint_density, *posterior.interval(0.9))[0] / evidence == pytest.approx(0.9)
    assert compute_joint_density(posterior.mode) > max(
        compute_joint_density(posterior.mode - 1e-3), compute_joint_density(posterior.mode + 1e-3)
    )
    assert stats.kstest(posterior.sample(2000, random_state=0), posterior.to_scipy().cdf).pvalue > 0.001


@pytest.mark.parametrize(("prior", "x"), ALL_CASES)
def test_sequential_updates_equal_batch_update(prior, x):
    assert_same_prior(prior.update(x[:1]).update(x[1:]), prior.update(x))
    assert_same_prior(prior.update(x, [2, 0] + [1] * (len(x) - 2)), prior.update([x[0], x[0], *x[2:]]))
    assert_same_prior(prior.update([]), prior)
    distributions = [prior.update(x[:i]).predictive() for i in range(len(x))]
    chain = sum(
        (distribution.logpmf if hasattr(distribution, "logpmf") else distribution.logpdf)(value)
        for distribution, value in zip(distributions, x, strict=True)
    )
    assert prior.log_evidence(x) == pytest.approx(chain)


def test_normal_mean_defaults_to_unit_variances():
    assert_same_prior(NormalMean().update([1, 2, 6]), NormalMean(9 / 4, 1 / 4))


def test_dirichlet_matches_reference():
    prior = Dirichlet([1, 2, 3])
    posterior = prior.update([0, 2, 2, 2])
    assert (
        posterior
        == prior.update_counts([1, 0, 3])
        == prior.update_counts(np.eye(3)[[0, 2, 2, 2]])
        == Dirichlet([2, 2, 6])
    )
    assert_allclose(posterior.mean, naive_bayes.estimate_probabilities([1, 0, 3], [1, 2, 3], "mean"))
    assert_allclose(posterior.mode, naive_bayes.estimate_probabilities([1, 0, 3], [1, 2, 3], "map"))
    assert prior.log_evidence([0, 2, 2, 2]) == pytest.approx(
        naive_bayes.log_dirichlet_multinomial([1, 0, 3], [1, 2, 3])
    )
    assert_allclose(np.quantile(posterior.sample(200_000, 0), [0.05, 0.95], axis=0), posterior.interval(0.9), atol=4e-3)


def test_normal_inverse_gamma_matches_numerical_integration():
    prior, x = NormalInverseGamma(1, 2, 3, 4), np.array([0.5, 3, 2])
    posterior = prior.update(x)
    mean, variance = np.meshgrid(np.linspace(-12, 14, 700), np.geomspace(0.02, 500, 700))
    joint = prior.to_scipy().pdf(mean, variance) * stats.norm.pdf(x[:, None, None], mean, np.sqrt(variance)).prod(
        axis=0
    )

    def integrate_on_grid(values):
        return integrate.simpson(integrate.simpson(values, x=mean[0]), x=variance[:, 0])

    assert prior.log_evidence(x) == pytest.approx(np.log(integrate_on_grid(joint)), abs=1e-5)
    assert_allclose(
        posterior.mean,
        [
            integrate_on_grid(joint * mean) / integrate_on_grid(joint),
            integrate_on_grid(joint * variance) / integrate_on_grid(joint),
        ],
        rtol=1e-4,
    )
    assert_allclose(posterior.mode, [mean.flat[joint.argmax()], variance.flat[joint.argmax()]], rtol=0.02)
    assert_allclose(
        np.quantile(posterior.sample(50_000, 0), [0.05, 0.95], axis=1).T, posterior.interval(0.9), rtol=0.03
    )


def test_normal_inverse_wishart_matches_formula_and_samples(rng):
    X = rng.normal(size=(9, 2))
    n, mean, scatter = gaussian.compute_moments(X.tolist(), [1] * 9)
    shift = np.subtract(mean, WISHART.location)
    scale = WISHART.scale + scatter + 0.5 * n / (0.5 + n) * np.outer(shift, shift)
    posterior = WISHART.update(X)
    assert_same_prior(posterior, NormalInverseWishart(WISHART.location + shift * n / (n + 0.5), 9.5, 15, scale))
    means, covariances = posterior.sample(40_000, 0)
    assert_allclose(covariances.mean(axis=0), posterior.mean.covariance, atol=0.02)
    assert_allclose(np.cov(means.T), posterior.mean.covariance / 9.5, atol=0.004)
    assert_allclose(np.quantile(means, [0.05, 0.95], axis=0), posterior.interval(0.9).mean, atol=0.02)


def test_pareto_predictive_matches_simulation():
    prior, rng = Pareto(2, 3), np.random.default_rng(0)
    distribution = prior.predictive()
    assert stats.kstest(rng.uniform(0, prior.sample(5000, 1)), distribution.cdf).pvalue > 0.001
    assert_allclose(distribution.ppf(distribution.cdf([0.5, 2, 7])), [0.5, 2, 7])
    assert distribution.mean() == pytest.approx(prior.mean / 2)


@pytest.mark.parametrize(
    ("alpha", "beta", "mode"), [(0.5, 2, 0), (2, 0.5, 1), (1, 3, 0), (1, 0.5, 1), (0.5, 1, 0), (3, 2, 2 / 3)]
)
def test_mode_can_be_on_boundary(alpha, beta, mode):
    assert Beta(alpha, beta).mode == mode == Dirichlet([alpha, beta]).mode[0]


@pytest.mark.parametrize("prior", [Beta(1, 1), Beta(0.5, 0.7), Dirichlet([1, 1, 1]), Dirichlet([0.5, 2, 3])])
def test_mode_raises_if_not_unique(prior):
    with pytest.raises(ValueError, match="no unique mode"):
        _ = prior.mode


def test_probability_greater_matches_closed_form():
    assert Beta(2, 1).probability_greater(Beta(1, 1)) == pytest.approx(2 / 3, abs=1e-9)
    assert Gamma(1, 2).probability_greater(Gamma(1, 5)) == pytest.approx(5 / 7, abs=1e-9)
    for mean, variance in [(0.3, 2), (-1, 1e-12), (5, 1e8)]:
        expected = stats.norm.cdf(mean / (variance + 1) ** 0.5)
        assert NormalMean(mean, variance).probability_greater(NormalMean()) == pytest.approx(expected, abs=1e-9)
    a, b = Beta(500_000, 9_500_000), Beta(501_000, 9_499_000)
    assert b.probability_greater(a) == pytest.approx(
        stats.norm.cdf(1e-4 / (a.to_scipy().var() + b.to_scipy().var()) ** 0.5), abs=1e-4
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Beta().update([0, 2]), "support of Bernoulli .* 2 at row 1"),
        (lambda: Beta().update([0.5]), "integers"),
        (lambda: Beta().update_counts(-1, 2), "successes"),
        (lambda: Gamma(1, 1).update([-1]), "support of Poisson"),
        (lambda: Pareto(1, 1).update([-0.1]), "support of Uniform"),
        (lambda: Dirichlet([1, 1]).update([2]), "from 0 to 1"),
        (lambda: Dirichlet([1, 1]).update_counts([1, 1, 1]), "3 categories"),
        (lambda: NormalMean().update([np.nan]), "NaN"),
        (lambda: Beta(0, 1), "alpha"),
        (lambda: Dirichlet([1, 0]), "above 0"),
        (lambda: NormalInverseWishart([0, 0], 1, 1, np.eye(2)), "degrees_of_freedom"),
        (lambda: NormalInverseWishart([0, 0], 1, 3, np.ones((2, 2))), "positive-definite"),
        (lambda: WISHART.update([[1, 2, 3]]), "3 features"),
    ],
)
def test_invalid_input_error_names_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_extreme_prior_parameters_keep_accuracy():
    for a, b, expected in [
        (Gamma(1e-3, 2), Gamma(1e-3, 2), 0.5),
        (Beta(5.01, 0.01), Beta(5.01, 0.01), 0.5),
        (Beta(1, 0.01), Beta(1, 0.02), 2 / 3),
        (Beta(1e-3, 1), Beta(3e-3, 1), 1 / 4),
        (Pareto(1, 1e-3), Pareto(1, 2e-3), 2 / 3),
        (Pareto(2, 1), Pareto(1, 1), 3 / 4),
        (Gamma(1, 1), Beta(1, 1), 1 - np.exp(-1)),
    ]:
        assert (a.probability_greater(b), b.probability_greater(a)) == pytest.approx((expected, 1 - expected), abs=1e-8)
    assert Beta(1e15, 1e15).log_evidence([1]) == pytest.approx(np.log(0.5))
    assert Gamma(2e15, 1e15).log_evidence([3]) == pytest.approx(stats.poisson.logpmf(3, 2))


def test_wishart_predictive_is_scale_equivariant():
    scales = np.array([1e-4, 1e6])
    scaled = NormalInverseWishart(WISHART.location * scales, 0.5, 6, WISHART.scale * np.outer(scales, scales))
    assert scaled.predictive().logpdf(scales) == pytest.approx(WISHART.predictive().logpdf([1, 1]) - np.log(100))
    assert scaled.predictive().rvs(3, 0).shape == (3, 2)
