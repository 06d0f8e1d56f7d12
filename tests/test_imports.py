"""`import mixwell` leaves expensive modules to the methods that use them."""

import subprocess
import sys

import pytest

# Source files write `import scipy` and `scipy.stats.beta`: SciPy imports a subpackage on first attribute access.
DEFERRED_MODULES = {
    *("scipy.integrate", "scipy.interpolate", "scipy.optimize", "scipy.spatial", "scipy.stats"),
    *("dask", "h5py", "matplotlib", "onnx", "pandas", "polars", "pyarrow", "tqdm", "zarr"),
}


def find_deferred_imports(statement):
    """Return the deferred modules that a new interpreter has imported after `statement`."""
    script = f"import sys, mixwell; {statement}; print(*sys.modules)"
    return DEFERRED_MODULES.intersection(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_import_and_point_estimates_load_no_deferred_module():
    statement = "mixwell.distributions.Bernoulli.fit([1, 0], prior=mixwell.priors.Beta(2, 2))"
    assert find_deferred_imports(statement) == set()


@pytest.mark.parametrize(
    ("statement", "module"),
    [("mixwell.priors.Beta().interval()", "scipy.stats"), ("mixwell.plot.history", "matplotlib")],
)
def test_deferred_module_is_imported_on_first_use(statement, module):
    assert module in find_deferred_imports(statement)
