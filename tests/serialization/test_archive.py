import copy
import datetime
import hashlib
import io
import json
import os
import pickle
import zipfile

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import mixwell
from serialization.saved_models import DIRECTORY, X, Y, compute_outputs, fit_all, get_rows
from support import COVARIANCE_TYPES, assert_same_state

MODELS = fit_all()
for_each_model = pytest.mark.parametrize("name", MODELS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mixwell"


def serialize(name, version, directory):
    if version == 1 and (path := DIRECTORY / f"version_1/{name}.mixwell").exists():  # newer classes have no such file
        return path
    mixwell.save(MODELS[name], path := directory / "original.mixwell")
    return path


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def write_archive(path, members, update_checksums=True, compression=zipfile.ZIP_STORED):
    """With `update_checksums` they match the members, as in a file that was forged on purpose."""
    if update_checksums:
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
        members = members | {"format.json": json.dumps(json.loads(members["format.json"]) | {"sha256": digests})}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@for_each_model
@pytest.mark.parametrize("method", ["file", "pickle", "joblib"])
def test_round_trip_preserves_predictions_and_partial_fit(name, method, path):
    model = copy.deepcopy(MODELS[name])
    if method == "pickle":
        loaded = pickle.loads(pickle.dumps(model))
    else:
        (mixwell.save if method == "file" else joblib.dump)(model, path)
        loaded = mixwell.load(path) if method == "file" else joblib.load(path, mmap_mode="r")
    assert method == "joblib" or repr(loaded) == repr(model)
    assert_array_equal(compute_outputs(loaded), compute_outputs(model), strict=True)
    assert_array_equal(loaded.predict(get_rows(name)), model.predict(get_rows(name)), strict=True)
    if not name.endswith("Search") and not hasattr(model, "mixtures_"):  # nested models compare by identity
        assert_same_state(loaded, model)
    if hasattr(model, "partial_fit"):
        assert_array_equal(*(compute_outputs(each.partial_fit(get_rows(name)[:9], Y[:9])) for each in (loaded, model)))


@pytest.mark.parametrize("form", COVARIANCE_TYPES)
def test_round_trip_of_every_covariance_type_and_dtype(form, dtype, path):
    model = mixwell.GaussianMixture(2, covariance_type=form, random_state=np.random.RandomState(0)).fit(X.astype(dtype))
    for each in (model, model.marginal(["c", "a", "ß"]).marginal(X.columns)):
        mixwell.save(each, path)
        assert_array_equal(
            mixwell.load(path).score_samples(X.astype(dtype)), each.score_samples(X.astype(dtype)), strict=True
        )


@pytest.mark.parametrize(
    "classes",
    [
        [False, True],
        ["", "\ud800\0x"],
        [b"a", b"\xff"],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        np.array(["2020", "2021"], "M8[Y]"),
        [2**70, 2**71],
        pd.cut([0.5, 1.5], [0, 1, 2]),
    ],
    ids=ascii,
)
def test_round_trip_of_any_label_type(classes, path):
    mixwell.save(model := mixwell.GaussianNB().fit([[0], [1]], classes), path)
    assert_array_equal(mixwell.load(path).classes_, model.classes_, strict=True)


def test_round_trip_of_priors_and_distributions(path):
    for value in (
        mixwell.priors.Beta(2, 3),
        MODELS["GaussianMixture"].prior,
        mixwell.distributions.Categorical([0.5, 0.5]),
    ):
        mixwell.save(value, path)
        assert mixwell.load(path) == value


def test_round_trip_keeps_output_configuration_and_added_attributes(path):
    model = mixwell.KMeans(2).set_output(transform="pandas").fit(X)
    model.trained_on = "2027-01"
    mixwell.save(model, path)
    pd.testing.assert_frame_equal(mixwell.load(path).transform(X), model.transform(X))
    assert mixwell.load(path).trained_on == "2027-01"


def test_failed_save_leaves_the_existing_file_unchanged(path, monkeypatch):
    mixwell.save(MODELS["KMeans"], path)
    path.chmod(0o600)
    before = path.read_bytes()
    with pytest.raises(NotFittedError):
        mixwell.save(mixwell.KMeans(), path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: os.write(-1, b""))
        with pytest.raises(OSError, match="Bad file"):
            mixwell.save(MODELS["GaussianNB"], path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
    mixwell.save(MODELS["GaussianNB"], path)
    assert path.stat().st_mode & 0o777 == 0o600


def to_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def test_load_reports_why_a_file_is_invalid(path):
    valid = read_members(serialize("KMeans", 2, path.parent))
    model_json, header = valid["model.json"].decode(), json.loads(valid["format.json"])
    np.lib.format.write_array_header_1_0(
        huge := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (2**40,)}
    )
    for changes, options, message in [
        ({"format.json": json.dumps(header | {"version": 3}).encode()}, {}, "newer format version 3"),
        ({"0.npy": valid["0.npy"][:-1] + b"\1"}, {"update_checksums": False}, "checksum of 0.npy"),
        ({}, {"compression": zipfile.ZIP_DEFLATED}, "compressed"),
        ({"model.json": model_json.replace("KMeans", "Popen").encode()}, {}, "not one of mixwell's classes"),
        (
            {"model.json": model_json.replace('"n_features_in": 3', '"n_features_in": 4').encode()},
            {},
            "cluster_centers_ has shape",
        ),
        ({"model.json": model_json.replace('"inertia"', '"predict"').encode()}, {}, "unexpected keyword.*predict"),
        ({"model.json": model_json.replace("{}]}", '{"predict": 1}]}').encode()}, {}, "would replace a member"),
        ({"model.json": b"[" * 100_000}, {}, "RecursionError"),
        ({"0.npy": huge.getvalue()}, {}, "claims the shape"),
        ({"0.npy": to_npy(np.array([print], object))}, {}, "claims the shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            mixwell.load(write_archive(path, valid | changes, **options))
    for content in (b"", pickle.dumps(MODELS["KMeans"]), write_archive(path, valid).read_bytes()[:-30]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a mixwell model file, or is truncated"):
            mixwell.load(path)


@settings(max_examples=20 * settings().max_examples)
@given(name=st.sampled_from(list(MODELS)), version=st.sampled_from([1, 2]), data=st.data())
def test_damaged_file_raises_or_gives_the_same_model(name, version, data, tmp_path):
    original = serialize(name, version, tmp_path)
    content = original.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    stop = start + data.draw(st.sampled_from([0, 1, 2, 4, 50, len(content)]))
    (path := tmp_path / "damaged").write_bytes(content[:start] + data.draw(st.binary(max_size=4)) + content[stop:])
    try:
        loaded = mixwell.load(path)
    except ValueError:
        return
    assert_array_equal(compute_outputs(loaded), compute_outputs(mixwell.load(original)))


def iter_nodes(tree):
    for key in range(len(tree)) if isinstance(tree, list) else tree if isinstance(tree, dict) else ():
        yield tree, key
        yield from iter_nodes(tree[key])


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=20 * settings().max_examples)
@given(name=st.sampled_from(list(MODELS)), version=st.sampled_from([1, 2]), data=st.data())
def test_forged_file_is_rejected_or_predicts(name, version, data, tmp_path):
    members = read_members(serialize(name, version, tmp_path))
    tree = json.loads(members["model.json"])
    if data.draw(st.booleans()):
        parent, key = data.draw(st.sampled_from(list(iter_nodes(tree))))
        parent[key] = data.draw(
            st.none()
            | st.integers()
            | st.text(max_size=2)
            | st.just([])
            | st.fixed_dictionaries({"array": st.integers(-1, 9)})
        )
    else:
        shape, dtype_code = (
            data.draw(st.lists(st.integers(0, 4), max_size=3)),
            data.draw(st.sampled_from(["f8", "f4", ">f8", "i8", "U1"])),
        )
        members[data.draw(st.sampled_from([member for member in members if "npy" in member]))] = to_npy(
            np.ones(shape, dtype_code)
        )
    try:
        loaded = mixwell.load(write_archive(tmp_path / "forged", members | {"model.json": json.dumps(tree).encode()}))
        predicted = loaded.predict(get_rows(name))
    except ValueError:
        return
    assert len(predicted) == len(X)
