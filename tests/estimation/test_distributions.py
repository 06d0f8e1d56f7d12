import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from mixwell.distributions import (
    Bernoulli,
    Binomial,
    Categorical,
    Multinomial,
    MultivariateNormal,
    Normal,
    Poisson,
    Uniform,
)
from mixwell.priors import Beta, Dirichlet, Gamma, NormalInverseGamma, NormalInverseWishart, NormalMean, Pareto
from reference import gaussian

ROWS = [[0, 1], [2, 2], [3, 0], [1, 1]]


@pytest.mark.parametrize(
    ("family", "x", "settings", "expected"),
    [
        (Bernoulli, [1, 0, 1, 1], {}, [0.75]),
        (Bernoulli, [0, 0], {}, [0]),
        (Bernoulli, [True, True], {}, [1]),
        (Bernoulli, [1, 0, 1, 1], {"prior": Beta(1, 1)}, [0.75]),
        (Bernoulli, [1, 0, 1, 1], {"prior": Beta(2, 5)}, [4 / 9]),
        (Binomial, [3, 4], {"trials": 10}, [0.35, 10]),
        (Binomial, [3, 4], {"trials": 10, "prior": Beta(2, 2)}, [8 / 22, 10]),
        (Categorical, [0, 2, 2, 2], {"n_categories": 4}, [[0.25, 0, 0.75, 0]]),
        (Categorical, [0, 2, 2, 2], {"prior": Dirichlet([2, 2, 2])}, [[2 / 7, 1 / 7, 4 / 7]]),
        (Multinomial, [[3, 1], [0, 4]], {}, [[3 / 8, 5 / 8], 4]),
        (Multinomial, [[3, 1], [0, 4]], {"prior": Dirichlet([3, 1])}, [[0.5, 0.5], 4]),
        (Normal, [1, 2, 6], {}, [3, 14 / 3]),
        (Normal, [1e9 + 1, 1e9 + 2, 1e9 + 6], {}, [1e9 + 3, 14 / 3]),
        (Normal, [1, 2, 6], {"prior": NormalMean()}, [9 / 4, 1]),
        (Normal, [1, 2, 6], {"prior": NormalInverseGamma(3, 1, 2, 1)}, [3, 8 / 5]),
        (MultivariateNormal, ROWS, {}, [[1.5, 1], np.divide(gaussian.compute_moments(ROWS, [1] * 4)[2], 4)]),
        (
            MultivariateNormal,
            ROWS,
            {"prior": NormalInverseWishart([1.5, 1], 1, 2, np.eye(2))},
            [[1.5, 1], [[0.6, -0.1], [-0.1, 0.3]]],
        ),
        (Uniform, [1, 6, 2], {}, [6]),
        (Uniform, [1, 6, 2], {"method": "unbiased"}, [8]),
        (Uniform, [1, 6, 2], {"method": "mean"}, [6]),
        (Uniform, [1, 6, 2, 5], {"method": "median"}, [7]),
        (Uniform, [1, 6, 2], {"prior": Pareto(7, 1)}, [7]),
        (Poisson, [0, 2, 7], {}, [3]),
        (Poisson, [0, 2, 7], {"prior": Gamma(2, 1)}, [2.5]),
    ],
)
def test_fit_matches_closed_form_and_weights_equal_repetition(family, x, settings, expected):
    fitted = family.fit(x, **settings)
    for actual, expected_value in zip(vars(fitted).values(), expected, strict=True):
        assert_allclose(actual, expected_value, rtol=1e-13)
    distribution = fitted.to_scipy()
    assert fitted.log_likelihood(x) == pytest.approx(
        (distribution.logpmf if hasattr(distribution, "logpmf") else distribution.logpdf)(np.array(x) * 1).sum()
    )
    weights = [3, 0, 1, 2][: len(x)]
    weighted, repeated = (
        family.fit(x, sample_weight=weights, **settings),
        family.fit(np.repeat(x, weights, axis=0), **settings),
    )
    for actual, expected_value in zip(vars(weighted).values(), vars(repeated).values(), strict=True):
        assert_allclose(actual, expected_value, rtol=1e-13, atol=1e-15)
    assert fitted.log_likelihood(x, weights) == pytest.approx(fitted.log_likelihood(np.repeat(x, weights, axis=0)))


@pytest.mark.parametrize(
    ("distribution", "x", "expected_likelihood"),
    [
        (Bernoulli(0.25), [1, 0, 0], 0.25 * 0.75**2),
        (Binomial(0.25, 3), [1], 3 * 0.25 * 0.75**2),
        (Categorical([0.2, 0.3, 0.5]), [0, 2], 0.1),
        (Multinomial([0.25, 0.75]), [[1, 2]], 3 * 0.25 * 0.75**2),
        (Normal(1, 4), [5], np.exp(-2) / np.sqrt(8 * np.pi)),
        (MultivariateNormal([1, 0], [[2, 1], [1, 2]]), [[2, 1]], np.exp(-1 / 3) / (2 * np.pi * np.sqrt(3))),
        (Uniform(4), [1, 3], 1 / 16),
        (Poisson(2), [3], np.exp(-2) * 8 / 6),
    ],
)
def test_log_likelihood_matches_closed_form(distribution, x, expected_likelihood):
    assert distribution.log_likelihood(x) == pytest.approx(np.log(expected_likelihood), rel=1e-12)


def test_distributions_compare_and_hash_by_value():
    assert len({Categorical([0.5, 0.5]), Categorical(np.full(2, 0.5)), Categorical([0.25, 0.75])}) == 2
    assert Normal(0, 1) == Normal(0.0, 1.0) != Normal(0, 2)
    assert Uniform(1) != Poisson(1)


def test_binomial_accepts_trials_per_observation():
    fitted = Binomial.fit([1, 9], trials=[2, 18])
    assert fitted.p == 0.5
    assert fitted.log_likelihood([1, 9]) == pytest.approx(stats.binom.logpmf([1, 9], [2, 18], 0.5).sum())


def test_uniform_estimators_have_expected_bias_and_error(rng):
    high, n = 3.0, 7
    samples = rng.uniform(0, high, (6000, n))
    errors = {
        method: np.array([Uniform.fit(x, method=method).high for x in samples]) - high
        for method in ("mle", "unbiased", "mean", "median")
    }
    assert errors["mle"].mean() == pytest.approx(-high / (n + 1), rel=0.05)
    for method in ("unbiased", "mean", "median"):
        assert abs(errors[method].mean()) < 4 * stats.sem(errors[method])
    assert (errors["mle"] ** 2).mean() == pytest.approx(2 * high**2 / ((n + 1) * (n + 2)), rel=0.08)
    assert (errors["mean"] ** 2).mean() == pytest.approx(high**2 / (3 * n), rel=0.08)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Bernoulli.fit([0, 2]), "support of Bernoulli"),
        (lambda: Bernoulli.fit([]), "empty"),
        (lambda: Bernoulli.fit([1], prior=Gamma(1, 1)), "a Beta"),
        (lambda: Binomial.fit([11], trials=10), "from 0 to 10"),
        (lambda: Categorical.fit([10**12]), "support of Categorical"),
        (lambda: Multinomial.fit([[0, 0]]), "zero"),
        (lambda: Normal.fit([1, np.inf]), "infinity"),
        (lambda: Normal.fit([1, 2], [-1, 1]), "Negative"),
        (lambda: Normal.fit([1, 1]).log_likelihood([1]), "variance is 0"),
        (lambda: Uniform.fit([-1]), "support of Uniform"),
        (lambda: Uniform.fit([1], method="max"), "method"),
        (lambda: Poisson.fit([1.5]), "integers"),
    ],
)
def test_invalid_input_error_names_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
