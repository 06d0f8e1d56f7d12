"""Runs the tests that scikit-learn installs against mixwell's classes. Arguments go to pytest.

Many use private internals or scikit-learn's random streams, so this is a tool and not part of the suite.
docs/from-scikit-learn.md lists the differences that the other failures come from.
"""

import importlib
import sys

import pytest

import mixwell

TESTS = [
    "sklearn.cluster.tests.test_k_means",
    "sklearn.mixture.tests.test_mixture",
    "sklearn.mixture.tests.test_gaussian_mixture",
    "sklearn.mixture.tests.test_bayesian_mixture",
    "sklearn.tests.test_discriminant_analysis",
    "sklearn.tests.test_naive_bayes",
]

if __name__ == "__main__":
    for name in ("cluster", "mixture", "discriminant_analysis", "naive_bayes"):
        sklearn_module, mixwell_module = importlib.import_module(f"sklearn.{name}"), getattr(mixwell, name)
        for public_name in filter(vars(sklearn_module).__contains__, mixwell_module.__all__):
            setattr(sklearn_module, public_name, getattr(mixwell_module, public_name))
    options = ["-c", "/dev/null", "-p", "sklearn.conftest", "--noconftest", "-p", "no:cacheprovider"]
    sys.exit(pytest.main([*options, "--pyargs", *TESTS, *sys.argv[1:]]))
