"""`save` and `load` round-trip every model exactly, and `load` rejects corrupt and invalid files."""

import copy
import datetime
import decimal
import errno
import io
import json
import os
import pickle
import struct
import tracemalloc
import zlib
from pathlib import Path

import fitted_models
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from fitted_models import COUNTS
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedKFold

import fastlin as fl
from fastlin._parallel.executor import SERIAL_EXECUTOR
from fastlin._persistence import container

SAVED_MODELS_DIRECTORY = Path(__file__).parents[1] / "saved_models"
TRANSIENT_ATTRIBUTES = {"_options", "_coef_buffer", "learner", "_duals"}
CHECKSUM_BLOCK_BYTES = 2**22


def assert_identical(actual, expected, attribute_path="model"):
    """Recursively assert equal types and bitwise equal values, ignoring `TRANSIENT_ATTRIBUTES`."""
    assert type(actual) is type(expected), attribute_path
    if sp.issparse(actual):
        assert_identical(actual.toarray(), expected.toarray(), attribute_path)
    elif isinstance(actual, np.ndarray) and actual.dtype.kind not in "OT":
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), attribute_path
        assert actual.tobytes() == expected.tobytes(), attribute_path
    elif isinstance(actual, dict):
        keys = set(actual) - TRANSIENT_ATTRIBUTES
        assert keys == set(expected) - TRANSIENT_ATTRIBUTES, attribute_path
        for key in keys:
            assert_identical(actual[key], expected[key], f"{attribute_path}.{key}")
    elif isinstance(actual, list | tuple | np.ndarray):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_identical(actual_item, expected_item, attribute_path)
    elif type(actual).__module__.startswith("fastlin"):
        assert_identical(actual.__getstate__(), expected.__getstate__(), attribute_path)
    else:
        assert repr(actual) == repr(expected), attribute_path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fastlin"


def save_and_load(model, path, **options):
    fl.save(model, path)
    return fl.load(path, **options)


@pytest.mark.parametrize("name", fitted_models.MODEL_FACTORIES)
@pytest.mark.parametrize("mapped", [False, True])
def test_model_round_trips_bitwise(name, mapped, path):
    model = fitted_models.get_fitted_model(name)
    loaded = save_and_load(model, path, mmap=mapped)
    saved_bytes = path.read_bytes()
    assert_identical(loaded, model)
    X = fitted_models.COUNTS_WITH_NAN if model.capabilities.allow_nan else COUNTS
    assert_identical(fitted_models.compute_outputs(loaded, X), fitted_models.compute_outputs(model, X))
    fl.save(fl.load(path), path)
    assert path.read_bytes() == saved_bytes


@pytest.mark.parametrize(
    "file", sorted(SAVED_MODELS_DIRECTORY.glob("*/*.fastlin")), ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_released_model_file_gives_recorded_outputs(file):
    """These fixtures are permanent. Each directory's `expected.npz` has the inputs and that release's outputs."""
    model = fl.load(file)
    with np.load(file.parent / "expected.npz") as recorded:
        actual = fitted_models.compute_outputs(model, recorded["gappy" if model.capabilities.allow_nan else "X"])
        if hasattr(model, "partial_fit") and not getattr(model, "probability", False):
            model.partial_fit(recorded["X"], model.classes_[recorded["y"] % len(model.classes_)])
            actual["after_partial_fit"] = model.decision_function(recorded["X"])
        for method in {key.partition(" ")[2] for key in recorded if key.startswith(f"{file.stem} ")} | {"predict"}:
            expected = recorded[f"{file.stem} {method}"]
            if method == "predict":
                assert (actual[method] == expected).mean() > 0.95  # Some rows have tied scores.
            else:
                np.testing.assert_allclose(actual[method], expected, rtol=1e-5, atol=1e-5)


def test_every_classifier_has_a_released_model_file():
    classifier_types = {getattr(fl, name) for name in fl.__all__ if hasattr(getattr(fl, name), "predict_one")}
    assert {type(fl.load(file)) for file in SAVED_MODELS_DIRECTORY.glob("*/*.fastlin")} == classifier_types


@pytest.mark.parametrize(
    "name", ["perceptron-4", "winnow-2", "winnow2-4", "sgd-4", "stream-2", "bernoulli-nb-nan", "lda-4"]
)
@pytest.mark.parametrize("mapped", [False, True])
def test_incremental_training_resumes_bitwise_after_load(name, mapped, path):
    model = fitted_models.MODEL_FACTORIES[name]()
    loaded = save_and_load(model, path, mmap=mapped)
    saved_bytes = path.read_bytes()
    y = fitted_models.Y_BINARY if name.endswith("-2") else fitted_models.Y_MULTICLASS
    for estimator in model, loaded:
        estimator.partial_fit(COUNTS[::-1], y)
        if name == "stream-2":
            estimator.learn_one({"new": 1.0}, "maybe")
    assert_identical(loaded, model)
    assert path.read_bytes() == saved_bytes


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-1.0, 1.0], np.float32),
        np.array([3, 200], ">u2"),
        np.array([b"a", b"\xff"]),
        np.array(["", "né\n\ud800"], object),
        np.array(["a", "b"], np.dtypes.StringDType()),
        np.array([1, 2**70], object),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
        np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
        np.array([decimal.Decimal("1.10"), decimal.Decimal(2)]),
    ],
    ids=repr,
)
def test_label_types_round_trip(labels, path):
    model = fl.LinearSVC(class_weight={labels.tolist()[0]: 1}).fit([[0], [1]], labels)
    loaded = save_and_load(model, path)
    assert loaded.predict([[0], [1]]).tolist() == labels.tolist()
    assert loaded.classes_.dtype.kind == labels.dtype.kind
    assert loaded.class_weight == model.class_weight
    assert loaded.predict_one([1]) == labels[1]


def test_data_arguments_round_trip_and_code_arguments_become_placeholders(path):
    for generator in np.random.RandomState(3), np.random.default_rng(3):
        model = fl.LinearSVC(C=np.float32(2), random_state=generator, threshold=-np.inf).fit(
            COUNTS, fitted_models.Y_BINARY
        )
        loaded = save_and_load(model, path)
        assert (repr(loaded.C), loaded.threshold) == ("np.float32(2.0)", -np.inf)
        assert loaded.random_state.random() == generator.random()
    model = fl.LogisticRegressionCV(Cs=pd.Series([1, 2]), cv=StratifiedKFold(2)).fit(COUNTS, fitted_models.Y_BINARY)
    loaded = save_and_load(model, path)
    assert (loaded.predict(COUNTS) == model.predict(COUNTS)).all()
    with pytest.raises(TypeError, match="StratifiedKFold, which a model file cannot hold"):
        loaded.fit(COUNTS, fitted_models.Y_BINARY)


def test_invalid_save_keeps_existing_file(path):
    class UserSubclass(fl.LinearSVC):
        pass

    inconsistent_model = copy.deepcopy(fitted_models.get_fitted_model("softmax"))
    inconsistent_model.intercept_ = np.zeros(3)
    path.write_text("original")
    for model, message in (
        (fl.LinearSVC(), "not fitted"),
        (UserSubclass().fit(COUNTS, fitted_models.Y_BINARY), "fastlin's own classifiers"),
        (fl.KernelClassifier(kernel=lambda a, b: a @ b.T).fit(COUNTS, fitted_models.Y_BINARY), "only data.*lambda"),
        (inconsistent_model, "intercept_ has 3"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            fl.save(model, path)
    assert path.read_text() == "original"


def test_manually_assigned_coefficients_round_trip(path):
    model = fl.LinearSVC()
    model.coef_ = [1, 2]
    model.intercept_ = 0.5
    model.classes_ = ["a", "b"]
    assert save_and_load(model, path).decision_function_one([1, 1]) == 3.5


def test_mapped_weights_are_not_copied(path):
    fl.save(fl.LinearClassifier.from_weights(np.arange(2e6)), path)
    tracemalloc.start()
    model = fl.load(path, mmap=True)
    assert model.decision_function_one({1_999_999: 2}) == 3_999_998
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1e6
    fl.save(fitted_models.get_fitted_model("from-weights"), path)
    assert model.coef_.sum() == np.arange(2e6).sum(), "saving over the file must not change the mapped model"


def replace_byte(content, offset, byte):
    return content[:offset] + bytes([byte]) + content[offset + 1 :]


def test_any_truncation_or_bit_flip_is_detected(path):
    fl.save(fitted_models.get_fitted_model("from-weights"), path)
    original = path.read_bytes()
    truncated = [original[:size] for size in range(len(original))]
    bit_flipped = [replace_byte(original, offset, byte ^ (1 << (offset % 8))) for offset, byte in enumerate(original)]
    for index, content in enumerate([*truncated, *bit_flipped, original + b"\n"]):
        path.write_bytes(content)
        with pytest.raises(fl.ModelFileError, match=r"model\.fastlin' is corrupt"):
            fl.load(path, mmap=index % 2 == 0)


def test_corruption_is_detected_in_each_checksum_block(path):
    fl.save(fl.LinearClassifier.from_weights(np.ones(1_500_000)), path)
    original = path.read_bytes()
    for offset in CHECKSUM_BLOCK_BYTES - 1, CHECKSUM_BLOCK_BYTES, 2 * CHECKSUM_BLOCK_BYTES + 5:
        path.write_bytes(replace_byte(original, offset, 1))
        block_offset = offset - offset % CHECKSUM_BLOCK_BYTES
        with pytest.raises(fl.ModelFileError, match=f"block at byte {block_offset:,} does not match"):
            fl.load(path)


def build_prefix(version, header_size, size):
    start = b"\x89FASTLIN" + struct.pack("<IQQ", version, header_size, size)
    return start + struct.pack("<I", zlib.crc32(start))


def build_file(header, data=b""):
    """Return a file with valid checksums, built independently of fastlin from docs/model-format.md."""
    prefix_size = 32
    header_bytes = header if isinstance(header, bytes) else json.dumps(header).encode()
    padding = bytes(-(prefix_size + len(header_bytes)) % 64) if data else b""
    body = header_bytes + padding + data
    content = build_prefix(1, len(header_bytes), prefix_size + len(body)) + body
    return content + struct.pack("<I", zlib.crc32(content))


def build_file_with_array(**entry):
    return build_file({"model": None, "arrays": [{"dtype": "<f8", "shape": [1], "order": "C"} | entry]}, bytes(8))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps([1]), "not a fastlin model file. It is a pickle"),
        (b"solver_type L2R_LR\n", "from_liblinear"),
        (b"label,x\n" * 9, "not a fastlin model file"),
        (build_prefix(2, 0, 0), "version 2, newer"),
        (build_prefix(1, 2**62, 2**63), "truncated"),
        (build_file_with_array(shape=[2**40, 2**40]), "does not fit"),
        (build_file_with_array(shape=[-1]), "shape"),
        (build_file_with_array(dtype="|O"), "described as"),
        (build_file_with_array(), "no classifier"),
        (build_file(b"[" * 100_000), "header is not valid"),
        (
            build_file({"arrays": [], "model": {"record": {"kind": "Forest", "state": {}}}}),
            "'Forest', which only a newer",
        ),
        (
            build_file({"arrays": [], "model": {"record": {"kind": "LinearSVC", "state": {"fit": 1}}}}),
            "'fit', which only",
        ),
        (build_file({"arrays": [], "model": {"record": {"kind": "LinearSVC", "state": {}}}}), "classes_"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_newer_or_malformed_file_raises(content, message, path):
    path.write_bytes(content)
    with pytest.raises(fl.ModelFileError, match=message):
        fl.load(path)


def iter_json_entries(tree):
    """Yield `(parent, key)` for every value in a JSON tree."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from iter_json_entries(tree[key])


@settings(max_examples=400)
@given(st.sampled_from(list(fitted_models.MODEL_FACTORIES)), st.data())
def test_mutated_model_is_rejected_or_does_not_crash(tmp_path_factory, name, data):
    path = tmp_path_factory.getbasetemp() / "mutated"
    fl.save(fitted_models.get_fitted_model(name), path)
    with open(path, "rb") as file:
        header, arrays = container.read(file, SERIAL_EXECUTOR, mapped=False)
    if data.draw(st.booleans()):
        index = data.draw(st.integers(0, len(arrays) - 1))
        arrays[index] = data.draw(st.sampled_from([*arrays, arrays[index].ravel()[:1], arrays[index].T]))
    else:
        parent, key = data.draw(st.sampled_from(list(iter_json_entries(header["model"]))))
        parent[key] = data.draw(st.sampled_from([None, -1, 0, 2**40, 1e300, True, "x", [], {}, {"array": 0}]))
    with open(path, "wb") as file:
        container.write(file, header, arrays)
    try:
        model = fl.load(path)
    except fl.ModelFileError:
        return
    with np.errstate(all="ignore"):
        try:
            assert len(model.predict(fitted_models.COUNTS_WITH_NAN if model.capabilities.allow_nan else COUNTS)) == len(
                COUNTS
            )
            if hasattr(model, "learn_one"):
                model.learn_one(COUNTS[0], model.classes_[0])
        except (ValueError, TypeError, AttributeError):
            pass


def test_complement_nb_loads_without_its_optional_divisors(path):
    model = fl.ComplementNB().fit(COUNTS, fitted_models.Y_BINARY)
    expected = model.decision_function(COUNTS)
    del model._divisors
    np.testing.assert_array_equal(save_and_load(model, path).decision_function(COUNTS), expected)


@pytest.mark.parametrize("count", [-1, 1e200, np.nan])
@pytest.mark.parametrize("name", ["step_counters", "progressive_counts"])
def test_out_of_range_row_counts_are_rejected(name, count, path, monkeypatch):
    model = copy.deepcopy(fitted_models.get_fitted_model("sgd-2"))
    getattr(model._incremental_state.state, name).flat[0] = count
    with monkeypatch.context() as patch:
        patch.setattr("fastlin._persistence.model_file.check_model", lambda _: None)
        fl.save(model, path)
    with pytest.raises(fl.ModelFileError, match="counts of rows"):
        fl.load(path)


def test_failed_save_leaves_existing_file_unchanged(path, monkeypatch):
    fl.save(fitted_models.get_fitted_model("from-weights"), path)
    path.chmod(0o640)
    original = path.read_bytes()

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(OSError, match=r"No space.*model\.fastlin"):
            fl.save(fitted_models.get_fitted_model("softmax"), path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (original, [path.name])
    link = path.with_name("current")
    link.symlink_to(path)
    fl.save(fitted_models.get_fitted_model("softmax"), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, len(fl.load(path).classes_)) == (True, 0o640, 4)


def test_kill_during_save_leaves_existing_file_unchanged(path, run_python):
    fl.save(fitted_models.get_fitted_model("from-weights"), path)
    script = """
        import os, resource, signal, fastlin
        if os.fork() == 0:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            model = fastlin.LinearClassifier.from_weights([1.0] * 100_000)
            save = fastlin.save  # imported before the size limit applies
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
            save(model, "model.fastlin")
        print(os.WIFSIGNALED(os.wait()[1]), fastlin.load("model.fastlin").n_features_in_)
    """
    assert run_python(script) == "True 6"


@pytest.mark.parametrize("file", sorted(SAVED_MODELS_DIRECTORY.glob("*/raw/*.fastlin")), ids=lambda file: file.stem)
def test_released_preprocessor_gives_recorded_scores(file):
    recorded = json.loads((file.parent / "expected.json").read_text(encoding="utf-8"))[file.stem]
    X = fl.io.read_svmlight(io.BytesIO(recorded["X"].encode()))[0] if file.stem == "svmlight" else recorded["X"]
    np.testing.assert_allclose(fl.load(file).decision_function(X), recorded["scores"], rtol=1e-9)
