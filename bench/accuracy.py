"""Held-out accuracy of the default Gaussian classifiers against scikit-learn's, from few training rows to many.

    python -m bench.accuracy [table ...] [--verbose]

The exit status is 1 if a classifier is more than a point below scikit-learn's at some training size, or has a dip
where the rows equal the features.
"""

import argparse
import sys
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn import datasets, discriminant_analysis, naive_bayes

import mixwell

from . import data

PEERS = {
    "LDA": discriminant_analysis.LinearDiscriminantAnalysis,
    "QDA": discriminant_analysis.QuadraticDiscriminantAnalysis,
    "GaussianNB": naive_bayes.GaussianNB,
}
BUNDLED_TABLES = ["iris", "wine", "breast_cancer", "digits"]
EXTERNAL_TABLES = ["banknote", "crabs", "diabetes", "sonar", "zoo"]
TABLES = [*BUNDLED_TABLES, *EXTERNAL_TABLES, "fashion"]
ROWS_PER_CLASS = [2, 3, 5, 10, 20]
ROWS_PER_FEATURE = [0.5, 1, 2, 5, 10, 20]
MAX_TRAINING_FRACTION = 0.75
MAX_TEST_ROWS = 2000
TOLERANCE = 1.0  # percentage points


def load_table(name: str) -> tuple[np.ndarray, np.ndarray]:
    if name in BUNDLED_TABLES:
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    if name in EXTERNAL_TABLES:
        frame = pd.read_csv(data.find_external_file(f"reference/tables/{name}.csv"))
        return frame.drop(columns="class").to_numpy(float), frame["class"].factorize()[0]
    return data.load(name)


def list_training_sizes(n_rows: int, n_features: int, n_classes: int) -> list[int]:
    sizes = {count * n_classes for count in ROWS_PER_CLASS} | {int(count * n_features) for count in ROWS_PER_FEATURE}
    return sorted(size for size in sizes if 2 * n_classes <= size <= MAX_TRAINING_FRACTION * n_rows)


def iter_splits(y: np.ndarray, size: int, n_splits: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield training and test indices. Training sets are stratified, with at least two rows of each class.

    Each contains the smaller training sets of the same seed, so that sampling noise does not look like a dip.
    """
    class_counts = np.bincount(y)
    for seed in range(n_splits):
        rng, ranks = np.random.default_rng(seed), np.empty(len(y))
        for label, count in enumerate(class_counts):
            ranks[y == label] = (rng.permutation(count) - 1.5) / count
        order = ranks.argsort(kind="stable")
        yield order[:size], order[size:][-MAX_TEST_ROWS:]


def measure_accuracy(peer_type: type, X: np.ndarray, y: np.ndarray, size: int) -> tuple[float, float, float]:
    """Return the mean accuracies in percent, and their difference on the splits that scikit-learn can fit, or NaN."""
    scores = []
    for train, test in iter_splits(y, size, 100 if X.shape[1] < 50 else 20 if X.shape[1] < 100 else 2):
        rows, test_rows = X[train].astype(float), X[test].astype(float)
        score = getattr(mixwell, peer_type.__name__)().fit(rows, y[train]).score(test_rows, y[test])
        with warnings.catch_warnings(action="ignore"):
            try:
                scores.append((score, peer_type().fit(rows, y[train]).score(test_rows, y[test])))
            except np.linalg.LinAlgError:  # its QDA rejects a singular class
                scores.append((score, np.nan))
    frame = 100 * pd.DataFrame(scores)
    return frame[0].mean(), frame[1].mean(), (frame[0] - frame[1]).mean()


def measure_table(name: str) -> Iterator[dict[str, object]]:
    X, y = load_table(name)
    for classifier, peer_type in PEERS.items():
        previous = -np.inf
        for size in list_training_sizes(*X.shape, len(np.unique(y))):
            accuracy, peer_accuracy, difference = measure_accuracy(peer_type, X, y, size)
            has_dip = size == X.shape[1] and accuracy < previous - TOLERANCE
            yield {
                "table": name,
                "classifier": classifier,
                "rows": size,
                "mixwell": accuracy,
                "scikit-learn": peer_accuracy,
                "difference": difference,
                "failed": has_dip or difference < -TOLERANCE,
            }
            previous = accuracy


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", choices=TABLES)
    parser.add_argument("--verbose", action="store_true", help="print every training size")
    arguments, records = parser.parse_args(), []
    for name in arguments.tables or TABLES:
        try:
            records.extend(measure_table(name))
        except data.DataUnavailableError as error:
            print(f"Skipped {name}: {error}", file=sys.stderr)
    if not records:
        return 1
    results = pd.DataFrame(records)
    print("Accuracy minus scikit-learn's, in points, over the training sizes:")
    differences = results.groupby(["table", "classifier"], sort=False)["difference"].agg(["min", "max"])
    print(differences.unstack(sort=False).round(1).to_string())
    if len(listed := results if arguments.verbose else results[results["failed"]]):
        print(listed.round(1).to_string(index=False))
    return int(results["failed"].any())


if __name__ == "__main__":
    sys.exit(main())
