"""The fused pass over mixed tables against the reference, on each instruction set."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from mixed_tables import FIELDS, N_CATEGORIES, make_rows, read_components
from mixwell._kernels import Output, Rows, Section, SectionKind, run_table_pass
from mixwell._stats.families.schema import Schema
from mixwell._stats.tables import EncodedTable, TableModel, run_e_step, sum_log_base_measure
from mixwell.mixture._latent.problem import LatentProblem
from mixwell.mixture._latent.table import convert_table
from reference import latent_classes as reference
from support import sample_sizes_around, seeds

pytestmark = pytest.mark.usefixtures("instruction_set")


class Attributes:
    def __init__(self, fields):
        vars(self).update({f"{name}_": value for name, value in fields.items()})


def compute_expected_sums(X, families, weighted_responsibilities):
    """Return the counts of the discrete families, and the weight, mean and scatter of the others."""
    expected, is_observed, filled = {}, ~np.isnan(X), np.nan_to_num(X)
    for family in set(families):
        columns = np.array(families) == family
        x, observed = filled[:, columns], is_observed[:, columns]
        if family in ("categorical", "bernoulli"):
            outcomes = np.arange(N_CATEGORIES if family == "categorical" else 2)
            indicators = ((x if family == "categorical" else x > 0)[:, :, None] == outcomes) & observed[:, :, None]
            expected[family] = [indicators.reshape(len(X), -1).T @ weighted_responsibilities]
        elif family == "multinomial":
            expected[family] = [x.T @ weighted_responsibilities]
        else:
            x = np.log(np.where(observed, x, 1)) if family == "lognormal" else x
            expected[family] = [weighted_responsibilities.T @ (observed * x**order) for order in range(3)]
    return expected


def check_pass(X, families, k, n_mixtures, seed, convert=np.asarray, has_zeros=False):
    generator = np.random.default_rng(seed)
    schema = Schema(families, [np.arange(N_CATEGORIES)] * families.count("categorical"))
    table = EncodedTable.from_reader(schema, convert_table(False, convert(X), 1))
    values = generator.normal(size=(schema.n_values, k * n_mixtures)) / 2
    if has_zeros:
        values[1::2][generator.random(values[1::2].shape) < 0.2] = -np.inf
    values = LatentProblem(table, schema, k, {}).normalize(values)
    weights, known = np.ones(len(X)), None
    if seed % 2:
        table = table.with_weights(weights := generator.integers(3, size=len(X)) / 2)
        table.known = known = generator.integers(-k, k, len(X), np.int32).clip(-1)
    actual = run_e_step(table, TableModel(schema, values), n_mixtures)

    all_responsibilities, base_measure = [], sum_log_base_measure(table, schema)
    for index, mixture in enumerate(np.split(values, n_mixtures, axis=1)):
        arguments = (
            X.tolist(),
            families,
            np.exp(mixture[0]),
            read_components(Attributes(schema.to_fields(mixture)), families),
        )
        log_likelihoods, responsibilities = map(np.array, reference.run_e_step(*arguments, known))
        expected = weights[weights > 0] @ log_likelihoods[weights > 0]
        assert_allclose(actual.log_likelihood[index] + base_measure, expected, rtol=1e-11, atol=1e-11)
        if not has_zeros:
            expected = weights @ np.log(responsibilities.max(axis=1))
            assert_allclose(actual.log_top_responsibility[index], expected, atol=1e-9)
        if known is None:
            model = TableModel(schema, np.ascontiguousarray(mixture))
            assert_allclose(model.score(table, Output.LOG_DENSITIES), log_likelihoods, rtol=1e-11, atol=1e-11)
            assert_allclose(model.score(table, Output.PROBABILITIES), responsibilities, atol=1e-11)
        all_responsibilities.append(responsibilities * weights[:, None])
    weighted = np.hstack(all_responsibilities)
    assert_allclose(actual.weight_sum, weighted.sum(axis=0), atol=1e-10)
    for family, expected in compute_expected_sums(X, families, weighted).items():
        statistics = actual.statistics[family]
        if len(expected) == 1:
            sums = [statistics.matrix]
        else:
            sums = [statistics.weight_sum * statistics.mean**order for order in range(3)]
            sums[2] += statistics.scatter
        for order in range(2 if family == "poisson" else len(expected)):
            assert_allclose(sums[order], expected[order], rtol=1e-9, atol=1e-9)


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from([*FIELDS]), min_size=1, max_size=7),
    sample_sizes_around(2, 8, 32, 128),
    st.sampled_from([(1, 1), (2, 1), (3, 1), (8, 1), (9, 1), (17, 1), (2, 3), (5, 5)]),
    st.sampled_from([0, 0.2]),
    st.sampled_from([np.asarray, np.asfortranarray]),
    seeds,
)
def test_mixed_pass_matches_reference(families, n_rows, shape, missing_fraction, convert, seed):
    check_pass(make_rows(families, n_rows, 2, missing_fraction, seed)[0], families, *shape, seed, convert)


@pytest.mark.parametrize("family", ["bernoulli", "categorical", "multinomial"])
@pytest.mark.parametrize(("d", "missing_fraction"), [(8, 0), (9, 0.1), (16, 0.1), (17, 0.1), (32, 0), (33, 0), (70, 0)])
def test_wide_pass_matches_reference(family, d, missing_fraction):
    check_pass(make_rows([family] * d, 11, 2, missing_fraction, d)[0], [family] * d, 3, 1 + d % 3, d)


@pytest.mark.parametrize(("n_rows", "k"), [(5, 43), (510, 1)])
def test_large_nibble_tables_match_reference(n_rows, k):
    families = ["bernoulli"] * 50 + ["categorical", "gaussian"]
    check_pass(make_rows(families, n_rows, 2, 0.1)[0], families, k, 1, 1)


@pytest.mark.parametrize("family", ["bernoulli", "multinomial"])
@pytest.mark.parametrize("seed", range(2))
def test_sparse_pass_matches_reference(family, seed):
    X = make_rows(["poisson"] * 12, 130, seed=seed)[0] // 3
    check_pass(X, [family] * 12, 5, 2, seed, sparse.csr_array)


@pytest.mark.parametrize("family", ["bernoulli", "categorical", "multinomial", "poisson"])
@pytest.mark.parametrize("seed", range(2))
def test_zero_probabilities_match_reference(family, seed):
    check_pass(make_rows([family] * 6, 50, seed=seed)[0], [family] * 6, 3, 1, seed, has_zeros=True)


def test_invalid_shapes_are_rejected():
    sections = [Section.from_rows(SectionKind.COUNTS, Rows.from_array(np.ones((n, 2)))) for n in (3, 4)]
    with pytest.raises(ValueError, match="Section 1 has 4 rows"):
        run_table_pass(sections, np.zeros((8, 8)), 2)
    with pytest.raises(ValueError, match="Expected 48 contiguous values"):
        run_table_pass(sections[:1], np.zeros((5, 8)), 2)
    with pytest.raises(ValueError, match="stride of 8"):
        run_table_pass(sections[:1], np.zeros((6, 8)), 3, 3)
