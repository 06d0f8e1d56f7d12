"""Files of format version 1 predict and resume as they did in the release that wrote them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixwell
from serialization.resumable_models import CASES
from serialization.saved_models import DIRECTORY, Y, compute_outputs, get_rows

VERSION_1 = DIRECTORY / "version_1"


@pytest.fixture(params=["as written", "saved again"])
def load(request, tmp_path):
    def load_through_current_version(path):
        mixwell.save(mixwell.load(path), tmp_path / "model.mixwell")
        return mixwell.load(tmp_path / "model.mixwell")

    return mixwell.load if request.param == "as written" else load_through_current_version


def assert_same_output(actual, expected, is_float32):
    """The tolerances cover the rounding differences between instruction sets."""
    assert actual.dtype == expected.dtype
    assert_allclose(actual, expected, **({"rtol": 1e-4, "atol": 1e-5} if is_float32 else {"rtol": 1e-9, "atol": 1e-12}))


@pytest.mark.parametrize("name", sorted(path.stem for path in VERSION_1.glob("*.mixwell")))
def test_each_class_predicts_and_resumes(name, load):
    model = load(VERSION_1 / f"{name}.mixwell")
    with np.load(VERSION_1 / "answers.npz") as saved, np.load(VERSION_1 / "resumed_answers.npz") as resumed:
        assert_same_output(compute_outputs(model), saved[name], False)
        assert hasattr(model, "partial_fit") == (name in resumed)
        if name in resumed:
            assert_same_output(compute_outputs(model.partial_fit(get_rows(name), Y)), resumed[name], False)


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_state_predicts_and_resumes(name, load):
    case, model = CASES[name], load(VERSION_1 / f"resumable/{name}.mixwell")
    is_float32 = np.asarray(case.X).dtype == np.float32
    with np.load(VERSION_1 / "resumable/results.npz") as results:
        for stage in ("saved", "resumed"):
            actual = case.compute_results(model if stage == "saved" else case.resume(model))
            methods = [key.split(".")[2] for key in results if key.startswith(f"{name}.{stage}.")]
            assert "predict" in methods
            if name == "variational_float32":  # version 1 returned expected log densities, which are not normalized
                methods.remove("score_samples")
            for method in methods:
                assert_same_output(actual[method], results[f"{name}.{stage}.{method}"], is_float32)
