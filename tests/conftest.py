import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from mixwell import _kernels

# Seeded and quick. For a long random search: pytest --hypothesis-profile=thorough
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_common)
settings.register_profile("thorough", max_examples=400, **_common)
settings.load_profile("quick")


@pytest.fixture(params=_kernels.get_supported_instruction_sets())
def instruction_set(request):
    default = _kernels.get_instruction_set()
    _kernels.set_instruction_set(request.param)
    yield request.param
    _kernels.set_instruction_set(default)


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def external_data_directory():
    """The directory of data files that are not distributed with the project."""
    if "MIXWELL_TEST_DATA" not in os.environ:
        pytest.skip("MIXWELL_TEST_DATA is not set")
    return Path(os.environ["MIXWELL_TEST_DATA"])
