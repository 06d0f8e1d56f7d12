"""Labeled and rounded probabilities, and log probabilities of very large counts."""

from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import mixwell
from mixwell.distributions import Binomial, Categorical, Multinomial, Poisson
from mixwell.priors import Beta, Dirichlet, Gamma

N = 10**15


@pytest.mark.parametrize("category", [2, "x", 0.5])
def test_marginal_rejects_unknown_category(category):
    with pytest.raises(ValueError, match=f"no category {category!r}. The codes are 0 to 1"):
        Dirichlet([1, 2]).marginal(category)


def test_repr_of_prior_has_its_labels():
    assert "categories=array(['x', 'y']" in repr(Dirichlet({"x": 1, "y": 2}))
    assert "arms=array(['old', 'new']" in repr(Gamma({"old": 1, "new": 2}, 1))
    assert (repr(Beta(1, 2)), repr(Dirichlet([1, 2]))) == (
        "Beta(alpha=1.0, beta=2.0)",
        "Dirichlet(alpha=array([1., 2.]))",
    )


def test_dirichlet_matches_counts_and_samples_by_label(tmp_path):
    mixwell.save(Dirichlet({"x": 1, "y": 2, "z": 3}), tmp_path / "prior")
    prior = mixwell.load(tmp_path / "prior")
    for counts in (
        pd.DataFrame({"c": ["z", "x", "z"]}).value_counts(),
        pd.Series(["z", "X", "z"]).value_counts(),
        {"z": 2, "x": 1},
        pl.DataFrame({"z": [1, 1], "x": [0, 1]}),
    ):
        assert prior.update_counts(counts) == Dirichlet(pd.Series({"x": 2, "y": 2, "z": 5}))
    assert prior.update(["z", "x", "z"]) == prior.update([2, 0, 2]) == prior.update_counts([1, 0, 2])
    assert prior.update("y").update_counts({"y": 1}).marginal("y") == prior.update([1, 1]).marginal(-2) == Beta(4, 4)
    assert prior.log_evidence(["z"]) == pytest.approx(np.log(0.5))
    assert prior != Dirichlet({"z": 1, "y": 2, "x": 3})
    with pytest.raises(ValueError, match="'w' is not among the categories 'x', 'y', 'z'"):
        prior.update_counts({"w": 1})
    with pytest.raises(ValueError, match="x has 'w' at row 1"):
        prior.update(["x", "w"])


def test_unlabeled_dirichlet_takes_codes_or_the_first_labels():
    assert Dirichlet([1, 1, 1]).update_counts(pd.Series([2, 2, 0]).value_counts()).alpha.tolist() == [2, 1, 3]
    assert Dirichlet([1, 1]).update_counts({"b": 3, "a": 1}).update_counts({"a": 10}).alpha.tolist() == [4, 12]


def test_distributions_match_probabilities_by_label():
    assert Categorical(pd.Series([1, 1, 1, 0]).value_counts(normalize=True)).probabilities.tolist() == [0.25, 0.75]
    assert Categorical({6: 0.25, 1: 0.75}).log_likelihood([1]) == np.log(0.75)
    assert Categorical.fit(["b"], prior=Dirichlet({"b": 3, "a": 2})).log_likelihood(["a"]) == np.log(0.25)
    fitted = Multinomial.fit(pd.DataFrame({"b": [3, 3], "a": [1, 1]}))
    assert fitted.log_likelihood(pd.Series({"a": 2, "b": 0})) == pytest.approx(np.log(1 / 16))


@pytest.mark.parametrize("distribution_type", [Categorical, Multinomial])
def test_rounded_probabilities_are_normalized(distribution_type):
    assert_allclose(distribution_type([0.33, 0.33, 0.33, 0]).probabilities, [1 / 3] * 3 + [0], rtol=1e-15)
    assert distribution_type(np.float32([0.1, 0.2, 0.7])).probabilities.sum() == pytest.approx(1, abs=1e-15)
    with pytest.raises(ValueError, match=r"its sum is 0\.9"):
        distribution_type([0.3, 0.3, 0.3])


@pytest.fixture(autouse=True)
def use_precise_decimals():
    with localcontext(prec=60):
        yield


def compute_log_gamma(x):
    """Stirling's series at x + 100, which is accurate to 1e-17."""
    x = Decimal(x)
    z = x + 100
    series = 1 / (12 * z) - 1 / (360 * z**3) + 1 / (1260 * z**5)
    return (
        (z - Decimal("0.5")) * z.ln() - z + Decimal(2 * np.pi).ln() / 2 + series - sum((x + i).ln() for i in range(100))
    )


def approximate(expected):
    return pytest.approx(float(expected), rel=1e-9, abs=1e-13)


@pytest.mark.parametrize(
    ("counts", "probabilities"),
    [
        ([3, 17], [0.25, 0.75]),
        ([0, N], [2**-50, 1 - 2**-50]),
        ([5, N - 5], [2**-48, 1 - 2**-48]),
        ([N // 4 + 10**7, 3 * N // 4 - 10**7], [0.25, 0.75]),
        ([N // 2, N // 2], [0.25, 0.75]),
        ([N // 2, 40, N // 2], [0.5, 2**-45, 0.5 - 2**-45]),
    ],
)
def test_multinomial_log_likelihood_is_accurate(counts, probabilities):
    terms = (
        count * Decimal(p).ln() - compute_log_gamma(count + 1) for count, p in zip(counts, probabilities, strict=True)
    )
    expected = approximate(compute_log_gamma(sum(counts) + 1) + sum(terms))
    assert Multinomial(probabilities).log_likelihood(counts) == expected
    if len(counts) == 2:
        assert Binomial(probabilities[0], sum(counts)).log_likelihood(counts[0]) == expected


def test_impossible_and_certain_counts():
    assert Binomial(0, N).log_likelihood(N) == Binomial(1, N).log_likelihood(N - 1) == -np.inf
    assert (
        Binomial(0, N).log_likelihood(0) == Binomial(1, N).log_likelihood(N) == Binomial(0.5, 0).log_likelihood(0) == 0
    )


@pytest.mark.parametrize(
    ("alphas", "counts"),
    [
        ([1, 1], [2, N]),
        ([0.5, 3], [N, 0]),
        ([N, N], [3, 4]),
        ([N, 1], [N, 1]),
        ([2, 1e-3, 7], [N, 0, 9]),
        ([2, 3], [N, N]),
    ],
)
def test_dirichlet_evidence_is_accurate(alphas, counts):
    def compute_log_beta(values):
        return sum(map(compute_log_gamma, values)) - compute_log_gamma(sum(map(Decimal, values)))

    posterior = [Decimal(alpha) + count for alpha, count in zip(alphas, counts, strict=True)]
    expected = approximate(compute_log_beta(posterior) - compute_log_beta(alphas))
    assert Dirichlet(alphas).log_evidence(range(len(counts)), counts) == expected
    if len(counts) == 2:
        assert Beta(*alphas).log_evidence([1, 0], counts) == expected


@pytest.mark.parametrize(("shape", "rate", "counts"), [(N, 1, [N, N + 10**7]), (1, 1e-15, [N]), (2, 3, [0, 4, 30])])
def test_poisson_likelihood_and_evidence_are_accurate(shape, rate, counts):
    log_factorials, total = sum(compute_log_gamma(count + 1) for count in counts), shape + sum(counts)
    expected = shape * Decimal(rate).ln() - total * (Decimal(rate) + len(counts)).ln() - log_factorials
    assert Gamma(shape, rate).log_evidence(counts) == approximate(
        expected + compute_log_gamma(total) - compute_log_gamma(shape)
    )
    mean = Decimal(counts[-1])
    expected = sum(counts) * mean.ln() - len(counts) * mean - log_factorials
    assert Poisson(counts[-1]).log_likelihood(counts) == approximate(expected)
