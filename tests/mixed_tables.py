"""Random tables of mixed columns, and conversions between a model's attributes and the reference's parameters."""

import numpy as np
import pandas as pd

FIELDS = {
    "gaussian": ("theta", "var"),
    "categorical": ("feature_log_prob",),
    "bernoulli": ("bernoulli_prob",),
    "poisson": ("rates",),
    "lognormal": ("lognormal_theta", "lognormal_var"),
    "multinomial": ("multinomial_prob",),
}
ALL_FAMILIES = [*FIELDS, "multinomial", "categorical", "multinomial"]
N_CATEGORIES = 4


def make_rows(families, n_rows, k=3, missing_fraction=0.0, seed=0):
    """Return a matrix, and the component of each row."""
    generator, columns = np.random.default_rng(seed), []
    labels = generator.permutation(np.arange(n_rows) % k)
    for family in families:
        location = generator.normal(size=k)[labels]
        if family == "categorical":
            cumulative = generator.dirichlet(np.ones(N_CATEGORIES), k).cumsum(axis=1)[labels]
            columns.append((cumulative < generator.random((n_rows, 1))).sum(axis=1))
        elif family == "bernoulli":
            columns.append(generator.logistic(2 * location) > 0)
        elif family in ("poisson", "multinomial"):
            columns.append(generator.poisson(2 * np.exp(location)))
        else:
            values = generator.normal(3 * location)
            columns.append(np.exp(values) if family == "lognormal" else values)
    X = np.array(columns, float).T.copy()
    X[generator.random(X.shape) < missing_fraction] = np.nan
    return X, labels


def make_frame(n_rows=600, missing_fraction=0.1, seed=0):
    """Return a table of three segments, of falling size, and the segment of each row."""
    generator = np.random.default_rng(seed)
    labels = generator.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    plans = np.where(generator.random(n_rows) < 0.9, labels, generator.integers(3, size=n_rows))
    frame = pd.DataFrame(
        {
            "age": generator.normal(np.array([25.0, 45, 65])[labels], 4),
            "plan": np.array(["free", "team", "pro"])[plans],
            "visits": generator.poisson(np.array([1, 12, 5])[labels]),
            "mobile": pd.array(generator.random(n_rows) < np.array([0.9, 0.5, 0.1])[labels], "boolean"),
            "spend": generator.lognormal(np.array([1, 3, 5])[labels], 0.5),
        }
    )
    return frame.mask(generator.random(frame.shape) < missing_fraction), labels


def read_components(model, families):
    """Return the reference's parameters from the fitted attributes."""
    columns = []
    for index, family in enumerate(families):
        position, fields = families[:index].count(family), [getattr(model, f"{name}_") for name in FIELDS[family]]
        if family == "categorical":
            columns.append(np.exp(fields[0][position]).tolist())
        else:
            values = np.array([field[:, position] for field in fields])
            columns.append((values.T if len(fields) == 2 else values[0]).tolist())
    return [*map(list, zip(*columns, strict=True))]


def flatten_components(components):
    return np.array([np.hstack(component) for component in components])
