"""The feature count and product kernels against the reference, on each instruction set."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mixwell._data.conversion import convert_dense_or_sparse
from mixwell._kernels import Features, Rows, factorize, find_max_codes
from reference import naive_bayes as reference
from support import sample_sizes_around, seeds

pytestmark = pytest.mark.usefixtures("instruction_set")

shapes = st.one_of(
    st.tuples(sample_sizes_around(2, 8, 32, 96, 192), st.integers(1, 9), st.integers(1, 5)),
    st.tuples(sample_sizes_around(4, 9), sample_sizes_around(4, 8, 16, 256, 512), st.integers(1, 3)),
    st.tuples(sample_sizes_around(64, 128), sample_sizes_around(4, 32, 66), st.integers(1, 13)),
    st.tuples(sample_sizes_around(512, 1024), sample_sizes_around(4), st.integers(1, 2)),
    st.tuples(sample_sizes_around(2, 9), st.integers(1, 5), sample_sizes_around(4, 8, 12, 16, 24, 32, 40, 48, 96)),
)


def make_problem(encoding, shape, rng):
    """Returns the input rows, their encoding, and the expected encoded rows."""
    n, d, _ = shape
    X = rng.integers(0, 4, (n, d)) * rng.integers(0, 2, (n, d)) * 1.0
    if encoding == "codes":
        sizes = rng.integers(1, 5, d)
        X.flat[rng.integers(X.size, size=4)] = np.nan, -1, 0.5, 1e12
        return X, Features(d, sizes=sizes), [reference.encode_one_hot(row, sizes) for row in X.tolist()]
    converted = (
        sparse.csr_array(X) if "sparse" in encoding else np.asarray(X, rng.choice(["f8", "u1"]), rng.choice(["C", "F"]))
    )
    if "binary" in encoding:
        return converted, Features(d, 1.0), [reference.binarize(row, 1.0) for row in X.tolist()]
    return converted, Features(d), X.tolist()


@pytest.mark.parametrize("encoding", ["values", "binary", "sparse values", "sparse binary", "codes"])
@given(shape=shapes, seed=seeds)
def test_count_and_multiply_match_reference(encoding, shape, seed):
    rng, (n, _, k) = np.random.default_rng(seed), shape
    X, features, entries = make_problem(encoding, shape, rng)
    weights, labels, coefficients = (
        rng.random(n),
        rng.integers(k, size=n, dtype=np.int32),
        rng.normal(size=(features.n_entries, k)),
    )
    rows = convert_dense_or_sparse(X).with_weights(weights).read(0, n)
    assert_allclose(
        features.multiply(rows, coefficients), reference.multiply(entries, coefficients.tolist()), atol=1e-12
    )
    counts = np.zeros(coefficients.shape if features.is_indexed(rows) else coefficients.shape[::-1])
    assert not features.count(rows, labels, counts)
    assert_allclose(
        counts.T if features.is_indexed(rows) else counts,
        reference.count_features(entries, weights, labels, k),
        rtol=1e-13,
    )


@pytest.mark.parametrize("threshold", [None, 1.0])
@given(
    shape=st.tuples(sample_sizes_around(2, 32), sample_sizes_around(4, 40), sample_sizes_around(8, 32, 48)),
    order=st.sampled_from("CF"),
    seed=seeds,
)
def test_multiply_matches_reference_on_mostly_zero_rows(threshold, shape, order, seed):
    rng, (n, d, k) = np.random.default_rng(seed), shape
    X, coefficients = (
        np.asarray(rng.normal(0, 3, (n, d)) * (rng.random((n, d)) < 0.1), order=order),
        rng.normal(size=(d, k)),
    )
    entries = X.tolist() if threshold is None else [reference.binarize(row, threshold) for row in X.tolist()]
    expected = np.array(reference.multiply(entries, coefficients.tolist()))
    X[-1, rng.integers(d)], expected[-1] = np.nan, np.nan
    assert_allclose(Features(d, threshold).multiply(Rows.from_array(X), coefficients), expected, atol=1e-12)


@given(shape=shapes, order=st.sampled_from("CF"), seed=seeds)
def test_multiply_subtracts_center(dtype, shape, order, seed):
    rng, (n, d, k) = np.random.default_rng(seed), shape
    X, center, coefficients = (rng.normal(size=size).astype(dtype) for size in [(n, d), d, (d, k)])
    actual = Features(d, center=center, use_float64=dtype == np.float64).multiply(
        Rows.from_array(np.asarray(X, order=order)), coefficients
    )
    expected = reference.multiply((X.astype(float) - center).tolist(), coefficients.tolist())
    assert_allclose(actual, expected, atol=30 * np.finfo(dtype).eps * d)


@given(
    shape=st.tuples(sample_sizes_around(2, 16), sample_sizes_around(4, 256), sample_sizes_around(12, 48, 96)),
    seed=seeds,
)
def test_packed_panels_leave_the_product_unchanged(dtype, shape, seed):
    rng, (n, d, k) = np.random.default_rng(seed), shape
    rows, coefficients = Rows.from_array(rng.normal(size=(n, d)).astype(dtype)), rng.normal(size=(d, k)).astype(dtype)
    features = Features(d, use_float64=dtype == np.float64)
    panels, expected = features.pack_panels(coefficients), features.multiply(rows, coefficients)
    assert_array_equal(features.multiply(rows, coefficients, panels), expected)


@given(shape=shapes, seed=seeds, invalid_value=st.sampled_from([-1, 2.5, np.inf, -np.inf]))
def test_find_max_codes_reports_invalid_value_at_any_index(shape, seed, invalid_value):
    rng, (n, d, _) = np.random.default_rng(seed), shape
    X = rng.integers(0, 9, (n, d)) * 1.0
    X[1:][rng.random((n - 1, d)) < 0.2] = np.nan
    max_codes, invalid_index = find_max_codes(Rows.from_array(X))
    assert_array_equal(max_codes, np.nanmax(X, axis=0))
    assert invalid_index is None
    X[row := rng.integers(n), column := rng.integers(d)] = invalid_value
    assert find_max_codes(Rows.from_array(X))[1] == (row, column)
    assert Features(d).count(Rows.from_array(X), np.zeros(n, np.int32), np.zeros((1, d))) == (invalid_value < 0)


@pytest.mark.parametrize("value_dtype", ["?", "i1", "u2", "i4", "i8", "f8", "S3", "S11", "U1", "U2", "U9", "O"])
@pytest.mark.parametrize("n_values", [2, 64, 65, 66, 5000])
def test_factorize_codes_values_in_order_of_appearance(value_dtype, n_values, rng):
    values = rng.integers(n_values, size=20_000).astype(value_dtype)[::-2]
    codes, first_indices = factorize(values)
    assert values[first_indices].tolist() == list(dict.fromkeys(values.tolist()))
    assert_array_equal(values[first_indices][codes], values)
