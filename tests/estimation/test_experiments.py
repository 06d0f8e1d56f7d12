"""Priors with arms, their comparison and empirical Bayes, against simulation and numerical optimization."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import mixwell
from mixwell.distributions import Bernoulli
from mixwell.priors import Beta, Dirichlet, Gamma, NormalInverseGamma, NormalMean, Pareto, compare

PRIORS = [
    Beta([30, 41, 4], [270, 300, 25]),
    Gamma([20, 5, 900], [10, 2, 400]),
    NormalMean([10, 10.5, 9], [0.1, 1, 4], 2),
    NormalInverseGamma([20, 21, 19.5], [10, 5, 3], [6, 3, 4], [5, 4, 9]),
    Pareto([1, 1.1, 0.9], [5, 9, 4]),
]
ROWS = np.array([[1, 0, 1], [0, 0, 1], [1, 1, 1], [1, 0, 0]])
each_prior = pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: type(prior).__name__)


def draw_compared_values(prior, n_samples=400_000):
    draws = prior.sample(n_samples, 0)
    return draws.mean if isinstance(prior, NormalInverseGamma) else draws


def assert_close_priors(actual, expected):
    for name, value in vars(expected).items():
        assert_allclose(getattr(actual, name), value, rtol=1e-12)


@each_prior
def test_arms_behave_as_independent_priors(prior):
    weights = [1, 0, 2.5, 1]
    posterior, evidence = prior.update(ROWS, weights), prior.log_evidence(ROWS, weights)
    for index, arm in enumerate(prior):
        assert_close_priors(posterior[index], arm.update(ROWS[:, index], weights))
        assert evidence[index] == pytest.approx(arm.log_evidence(ROWS[:, index], weights))
        assert prior.predictive().cdf(1)[index] == pytest.approx(arm.predictive().cdf(1))
        for name in ("mean", "mode"):
            assert_allclose(np.asarray(getattr(prior, name))[..., index], getattr(arm, name))
        assert_allclose(np.asarray(prior.interval(0.9))[..., index], arm.interval(0.9))


@each_prior
def test_single_updates_equal_one_update_with_arms(prior):
    posterior, arms = prior, np.tile(np.arange(3), 4)
    for value, arm in zip(ROWS.ravel(), arms, strict=True):
        posterior = posterior.update(value, arm=arm)
    assert_close_priors(posterior, prior.update(ROWS))
    assert_close_priors(posterior, prior.update(ROWS.ravel(), arm=arms))
    assert_close_priors(prior.update(ROWS[:, 1], arm=1)[1], posterior[1])
    assert not any(values.flags.writeable for values in vars(posterior).values())


@each_prior
def test_draws_follow_each_arms_interval(prior):
    draws, interval = draw_compared_values(prior, 40_000), prior.interval(0.5)
    low, high = interval.mean if isinstance(prior, NormalInverseGamma) else interval
    assert_allclose([(draws < low).mean(axis=0), (draws > high).mean(axis=0)], 0.25, atol=0.01)


@each_prior
@pytest.mark.parametrize("minimize", [False, True])
def test_comparison_matches_simulation(prior, minimize):
    result, draws = compare(list(prior), minimize), draw_compared_values(prior)
    gains = -draws if minimize else draws
    assert_allclose(result.probability_best, np.bincount(gains.argmax(axis=1)) / len(draws), atol=0.003)
    assert_allclose(result.expected_loss, (gains.max(axis=1, keepdims=True) - gains).mean(axis=0), rtol=0.015)
    relative, baseline = not minimize, draws[:, :1]
    lifts = draws / baseline - 1 if relative else draws - baseline
    for bound, probability in zip(result.lift_interval(0.9, relative=relative), (0.05, 0.95), strict=True):
        assert bound[0] == 0
        assert_allclose((lifts < bound).mean(axis=0)[1:], probability, atol=0.002)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (Beta(1, 0.01), Beta(1, 0.02)),
        (Beta(1e-3, 1), Beta(3e-3, 1)),
        (Beta(5e8, 5e8), Beta(2, 3)),
        (Beta(5e5, 95e5), Beta(5.01e5, 94.99e5)),
        (Gamma(1e-3, 2), Gamma(2e-3, 1)),
        (NormalMean(1e9, 1e-6), NormalMean(1e9 + 1, 1)),
        (NormalInverseGamma(0, 1, 0.5, 1), NormalInverseGamma(1, 9, 5, 1)),
    ],
)
def test_comparison_of_extreme_priors_matches_probability_greater(left, right):
    assert compare([left, right]).probability_best[0] == pytest.approx(left.probability_greater(right), abs=1e-4)


def test_comparison_matches_closed_forms():
    result = compare({"old": NormalMean(0, 1e-8), "new": NormalMean(4, 1)})
    assert result.expected_loss[1] == pytest.approx(stats.norm.pdf(4) - 4 * stats.norm.sf(4), rel=1e-3)
    assert_allclose(np.array(result.lift_interval(0.95, "new", False))[:, 0], stats.norm(-4).interval(0.95))
    ratio = stats.betaprime(30, 20, scale=10 / 12)
    assert_allclose(np.array(compare(Gamma([20, 30], [10, 12])).lift_interval())[:, 1] + 1, ratio.interval(0.95))
    assert_allclose(compare(Beta(np.ones(200), 1)).probability_best, 1 / 200)


def test_probability_greater_compares_normal_means_arm_by_arm():
    prior = PRIORS[3]
    draws = draw_compared_values(prior)
    assert_allclose(prior.probability_greater(prior[0])[1:], (draws[:, 1:] > draws[:, :1]).mean(axis=0), atol=0.003)


def test_arms_are_matched_by_label_and_saved():
    prior = Beta().update_counts(pd.Series({"b": 3, "a": 5}), {"a": 10, "b": 20})
    posterior = prior.update_counts({"a": 1}).update(1, arm="b").update({"a": 0}).update([1, 0], arm=["a", "b"])
    assert posterior == Beta([5, 8], [22, 12], arms=["b", "a"]) != Beta([5, 8], [22, 12], arms=["a", "b"])
    assert posterior["a"] == posterior[1] == Beta(8, 12)
    assert posterior.update(pd.DataFrame({"a": [1, 1], "b": [0, 0]})) == Beta([5, 10], [24, 12])
    for original in (posterior, *PRIORS):
        mixwell.save(original, file := io.BytesIO())
        for restored in mixwell.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(original)):
            assert restored == original
            np.testing.assert_equal(restored.arms, original.arms)


def test_gamma_exposure_matches_simulation(rng):
    prior, counts, exposure = Gamma(2, 1.5), np.array([1, 0, 3]), np.array([0.5, 0, 2])
    rates = prior.sample(400_000, rng)
    is_match = (rng.poisson(rates[:, None] * exposure) == counts).all(axis=1)
    posterior = prior.update(counts, exposure=exposure)
    assert posterior == Gamma(6, 4) == prior.update(1, exposure=0.5).update_counts(3, 2)
    assert prior.log_evidence(counts, exposure=exposure) == pytest.approx(np.log(is_match.mean()), abs=0.03)
    assert stats.kstest(rates[is_match], posterior.to_scipy().cdf).pvalue > 0.01
    assert prior.predictive(3).mean() == pytest.approx(3 * prior.mean)
    assert Gamma([1, 1], 1).update({1: 4, 0: 2}, exposure={0: 3, 1: 5}) == Gamma([3, 5], [4, 6])
    assert Gamma([1, 1], 1).update([4, 2], exposure=[5, 3], arm=[1, 0]) == Gamma([3, 5], [4, 6])


def maximize_log_likelihood(log_pmf, initial):
    options = {"xatol": 1e-7, "fatol": 1e-9}
    result = optimize.minimize(
        lambda x: -log_pmf(np.exp(x)).sum(), np.log(initial), method="Nelder-Mead", options=options
    )
    return np.exp(result.x)


@pytest.mark.parametrize("truth", [(0.3, 0.8), (4, 90)])
def test_empirical_bayes_maximizes_the_marginal_likelihood(truth, rng):
    trials = rng.integers(0, 400, 2000)
    successes = rng.binomial(trials, rng.beta(*truth, 2000))
    beta = [*vars(Beta.fit(successes, trials)).values()]
    assert_allclose(beta, maximize_log_likelihood(lambda p: stats.betabinom.logpmf(successes, trials, *p), truth), 1e-4)
    counts = rng.poisson(trials * rng.gamma(truth[0], 1 / truth[1], 2000))
    gamma = [*vars(Gamma.fit(counts, trials)).values()]
    expected = maximize_log_likelihood(lambda p: stats.nbinom.logpmf(counts, p[0], p[1] / (p[1] + trials)), truth)
    assert_allclose(gamma, expected, rtol=1e-4)
    assert_allclose([beta, gamma], [truth, truth], rtol=0.15)


def test_dirichlet_fit_recovers_labeled_concentrations(rng):
    counts = pd.DataFrame(rng.multinomial(30, rng.dirichlet([0.2, 2, 6], 2000)), columns=["x", "y", "z"])
    weights = rng.integers(0, 3, 2000)
    fitted = Dirichlet.fit(counts, weights)
    assert fitted.categories.tolist() == ["x", "y", "z"]
    assert_allclose(fitted.alpha, [0.2, 2, 6], rtol=0.12)
    assert_allclose(fitted.alpha, Dirichlet.fit(counts.to_numpy().repeat(weights, axis=0)).alpha, rtol=1e-6)


def test_empirical_bayes_without_overdispersion_is_the_pooled_posterior():
    assert_close_priors(Beta.fit([5, 5, 5], 20), Beta(15, 45))
    assert_close_priors(Gamma.fit([4, 8], [1, 2]), Gamma(12, 3))
    assert Beta.fit([0, 0], 10) == Beta(0.5, 20)
    assert Gamma.fit([0, 0], 10) == Gamma(0.5, 20)
    assert Beta.fit([0, 9, 9, 9], 9).mean == pytest.approx(0.75, abs=1e-3)
    assert_allclose(Beta.fit([1e14, 3e14, 2e14], 1e15).mean, 0.2, rtol=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Beta([1, 2], [1, 2, 3]), "beta has shape .* 2 arms"),
        (lambda: Beta([1, 0], 1), "'alpha' .* above 0"),
        (lambda: Beta([1, 1], 1).update(1), "needs the argument arm"),
        (lambda: Beta([1, 1], 1).update([1, 0, 1]), "column for each of the 2 arms"),
        (lambda: Beta([1, 1], 1).update(1, arm=2), "no arm 2"),
        (lambda: Beta([1, 1], 1).update(2, arm=0), "support of Bernoulli"),
        (lambda: Beta([1, 1], 1).update([1, 0], arm=[0, 1, 1]), "arm has 3 entries"),
        (lambda: Beta([1, 1], 1).update_counts([1, -1]), "successes must be at least 0"),
        (lambda: Beta().update(1, arm=0), "has no arms"),
        (lambda: Beta().update_counts(np.nan), "successes contains NaN"),
        (lambda: Gamma(1, 1).update([1, 2], exposure=[1, 0]), "exposure is 0 at index 1"),
        (lambda: Gamma(1, 1).update(1, exposure=-1), "exposure must be at least 0"),
        (lambda: Gamma(1, 1).update([1, 2], exposure=[1, 2, 3]), "exposure has shape"),
        (lambda: NormalInverseGamma(0, 1, 1, 1).update(1e200), "scale"),
        (lambda: Beta.fit([3, 12], 10), "support of Binomial"),
        (lambda: Beta.fit([0, 1, 1], 1), "at least 2 observations"),
        (lambda: Bernoulli.fit([1], prior=PRIORS[0]), "3 arms"),
        (lambda: compare([Beta()]), "at least 2 arms"),
        (lambda: compare([Beta(), Gamma(1, 1)]), "one family"),
        (lambda: compare(Pareto(1, [0.5, 2])).expected_loss, "no finite mean"),
        (lambda: compare(NormalMean([0, 1])).lift_interval(), "relative=False"),
    ],
)
def test_invalid_input_error_names_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
