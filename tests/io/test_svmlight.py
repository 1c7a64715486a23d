"""The svmlight reader and writer, compared with Python's float conversion and with scikit-learn."""

import gzip
import io
import pickle
import struct
import sys
from decimal import Decimal, localcontext

import numpy as np
import pytest
import scipy.sparse as sp
import synthetic_data
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.model_selection import train_test_split

import fastlin as fl
from fastlin._kernels.parsing.decimals import format_lines, parse_floats
from fastlin.io import read_svmlight, write_svmlight


def parse_to_lists(text, **options):
    """Parse svmlight `text`, and return X and y as dense lists."""
    X, y = read_svmlight(io.BytesIO(text.encode()), **options)
    if sp.issparse(y):
        y = y.toarray()
    return X.toarray().tolist(), y.tolist()


def make_test_floats(count):
    """Return finite floats: up to `count` random bit patterns, `2 * count` typical values, and edge cases."""
    rng = np.random.default_rng(0)
    bit_patterns = rng.integers(0, 2**64, count, np.uint64).view(np.float64)
    typical_values = rng.normal(size=count) * 10.0 ** rng.integers(-8, 20, count)
    powers_of_ten = 10.0 ** np.arange(-320, 308)
    return np.r_[
        bit_patterns[np.isfinite(bit_patterns)],
        typical_values,
        typical_values.round(3),
        powers_of_ten,
        np.nextafter(powers_of_ten, 0),
        [0.0, -0.0, 2.0**53],
    ]


@pytest.mark.parametrize("number_format", ["{!r}", "{:.16g}", "{:+.18e}", "{:.25E}", "{:.3f}", "{:.19f}"])
def test_parsed_numbers_are_correctly_rounded(number_format):
    tokens = [number_format.format(value) for value in make_test_floats(20_000).tolist() if abs(value) < 1e308]
    expected = np.array([float(token) for token in tokens])
    assert bytes(parse_floats(" ".join(tokens).encode())) == expected.tobytes()


@settings(max_examples=300)
@given(st.floats(min_value=0, max_value=1e308), st.sampled_from([17, 18, 19, 20, 40, 800]))
def test_numbers_near_midpoint_between_floats_are_correctly_rounded(value, n_digits):
    next_value = float(np.nextafter(value, np.inf))
    with localcontext(prec=2000):
        midpoint = (Decimal(value) + Decimal(next_value)) / 2
    with localcontext(prec=n_digits):
        rounded_midpoint = +midpoint  # Unary plus applies the precision of the context.
        tokens = [str(rounded_midpoint), f"{midpoint.next_plus():f}", str(midpoint.next_minus())]
    assert parse_floats(" ".join(tokens).encode()).tolist() == [float(token) for token in tokens]


def test_formatted_numbers_round_trip_and_are_compact():
    values = make_test_floats(30_000)
    tokens = format_lines(None, np.zeros(len(values), np.int32), values, b" ").split()
    assert np.array([float(token) for token in tokens]).tobytes() == values.tobytes()
    formatted_line = format_lines(None, np.zeros(1, np.int32), np.array([0.1, -3, 1e-7, 1e22, 12.5]), b" ")
    assert formatted_line == b"0.1 -3 1e-07 1e+22 12.5 \n"
    six_digit_tokens = format_lines(None, np.zeros(30_000, np.int32), values[:30_000], b" ", 6).decode().split()
    assert six_digit_tokens == [f"{value:g}" for value in values[:30_000]]


@pytest.mark.parametrize(
    "text",
    [
        "1 1:2 3:-0.5\n-1\n1 2:7\n",
        "\ufeff# a title\r\n+1 qid:3 1:2 3:-.5 # a remark, with 9:9\r\n\r\n-1#\r\n  \t\r\n1.0\t2:7e0",
        "1 3:-0.5 1:1.5 1:0.5\r-1 \r 1  002:+7.\t\r",
    ],
    ids=["canonical", "bom-comments-qid-crlf", "unsorted-duplicate-indices-cr"],
)
@pytest.mark.parametrize("chunk_size", [1, 7, 2**19])
def test_syntax_variants_parse_to_same_data(text, chunk_size, monkeypatch):
    monkeypatch.setattr("fastlin.io.svmlight.chunks.CHUNK_BYTES", chunk_size)
    assert parse_to_lists(text) == ([[2, 0, -0.5], [0, 0, 0], [0, 7, 0]], [1, -1, 1])


def test_index_base_feature_count_and_label_type_are_inferred_or_specified():
    assert parse_to_lists("1 0:1 2:3")[0] == parse_to_lists("1 1:1 3:3")[0] == [[1, 0, 3]]
    assert parse_to_lists("1 1:1", zero_based=True, n_features=3)[0] == [[0, 1, 0]]
    assert parse_to_lists("1,3 1:1\n 1:2\n0 1:3") == ([[1], [2], [3]], [[0, 1, 0, 1], [0, 0, 0, 0], [1, 0, 0, 0]])
    assert parse_to_lists("1 1:1", multilabel=True)[1] == [[0, 1]]
    assert np.isnan(parse_to_lists("1:1\n2:1")[1]).all()
    assert np.isnan(parse_to_lists("1 1:nan")[0][0][0])


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        (f"1 {2**40}:1", {}, "hashing"),
        (f"1 {2**64 + 1}:1", {}, "hashing"),
        ("1 -3:1", {}, "'-3:1' is not of the form"),
        ("1 3", {}, "'3' is not of the form"),
        ("1 :3", {}, "not of the form"),
        ("1 3:", {}, "'3:' does not end"),
        ("1 3:1,5", {}, "'3:1,5' does not end"),
        ("1 3:1e999", {}, "finite"),
        ("1 3:1e", {}, "finite"),
        ("1 3:1\0", {}, "finite"),
        ("spam 3:1", {}, "'spam' is not a label"),
        ("nan 3:1", {}, "not a label"),
        ("1, 3:1", {}, "not a label"),
        ("3:1", {}, "no label"),
        ("1 0:1", {"zero_based": False}, "index 0"),
        ("1 9:1", {"n_features": 8}, "beyond n_features"),
        ("1,2 1:1", {"multilabel": False}, "several labels"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_invalid_line_reports_location(line, options, message, newline, tmp_path, monkeypatch):
    monkeypatch.setattr("fastlin.io.svmlight.chunks.CHUNK_BYTES", 100)
    valid_lines = ["1 1:1", "#", ""] * 50
    (tmp_path / "bad.svm").write_bytes(newline.join([*valid_lines, line, "1 2:2"]).encode())
    with pytest.raises(ValueError, match=rf"bad\.svm, line 151: .*{message}"):
        read_svmlight(tmp_path / "bad.svm", **options)


@settings(max_examples=500)
@given(st.text("0123456789::  \n\r\t,.#e+-qidnaf\0é", max_size=40))
def test_arbitrary_text_parses_or_raises_value_error(text):
    try:
        X, y = read_svmlight(io.BytesIO(text.encode()))
    except ValueError as error:
        assert "<stream>" in str(error)
    else:
        X.check_format(full_check=True)
        assert X.shape[0] == y.shape[0]


@pytest.mark.parametrize("extension", ["", ".gz", ".bz2", ".xz"])
def test_files_round_trip_and_interoperate_with_sklearn(extension, tmp_path):
    is_compressed = extension != ""
    X, y = synthetic_data.make_sparse(500 if is_compressed else 20_000, 5000)
    y_signed = 2 * y - 1
    fastlin_path = tmp_path / f"fastlin{extension}"
    write_svmlight(X, y_signed, fastlin_path, n_jobs=3)
    X_loaded, y_loaded = read_svmlight(fastlin_path, n_jobs=3)
    assert (X_loaded != X).nnz == 0
    assert (y_loaded == y_signed).all()
    if not is_compressed:
        assert (load_svmlight_file(fastlin_path, zero_based=False)[0] != X).nnz == 0
        sklearn_path = tmp_path / "sklearn"
        dump_svmlight_file(X, y, str(sklearn_path), zero_based=False)
        assert (read_svmlight(sklearn_path)[0] != load_svmlight_file(sklearn_path)[0]).nnz == 0


@given(st.data(), st.booleans(), st.sampled_from([np.asarray, sp.csr_array, sp.csc_array]), st.booleans())
def test_arbitrary_matrix_round_trips(data, zero_based, convert_matrix, multilabel):
    n_samples, n_features = data.draw(st.tuples(st.integers(1, 4), st.integers(1, 4)))
    n_values = n_samples * n_features
    value_strategy = st.sampled_from([0.0, 0.0, 1.0]) | st.floats(allow_nan=False, allow_infinity=False)
    values = data.draw(st.lists(value_strategy, min_size=n_values, max_size=n_values))
    X = np.reshape(values, (n_samples, n_features))
    y = np.eye(n_samples, 2, dtype=int) if multilabel else X[:, 0]
    buffer = io.BytesIO()
    write_svmlight(convert_matrix(X), y, buffer, zero_based=zero_based)
    assert parse_to_lists(buffer.getvalue().decode(), multilabel=multilabel) == (X.tolist(), y.tolist())


def test_unwritable_data_and_unreadable_files_raise(tmp_path):
    path = tmp_path / "data.gz"
    truncated_gzip = gzip.compress(b"1 1:1\n" * 1000)[:-12]
    path.write_bytes(truncated_gzip)
    for X, y, message in ([[1]], ["a"], "a number"), ([[np.inf]], [1], "infinity"), ([[1]], [np.nan], "read back"):
        with pytest.raises(ValueError, match=message):
            write_svmlight(X, y, path)
    with pytest.raises(ValueError, match=r"data\.gz: the file is corrupt"):
        read_svmlight(path)
    for content, message in (b"# nothing\n", "no rows"), (struct.pack("d", 1.1), "not plain text"), (b"a,b", "table"):
        with pytest.raises(ValueError, match=message):
            read_svmlight(io.BytesIO(content))


@pytest.mark.parametrize(
    "model_class", [fl.LogisticRegression, fl.MultinomialNB, fl.SGDClassifier, fl.KernelClassifier]
)
def test_prediction_uses_index_base_of_training_file(model_class, tmp_path):
    def parse_matrix(content, **options):
        return read_svmlight(io.BytesIO(content), **options)[0]

    X, y = read_svmlight(io.BytesIO(b"1 0:3 2:1\n2 1:3\n1 0:1\n2 1:1 2:1"))
    fl.save(model_class().fit(X, y), tmp_path / "model")
    model = fl.load(tmp_path / "model")
    expected = model.decision_function([[0, 2, 0]])
    for content in b"1 1:2", b"1 1:2 3:5", b"1 1:2 70:1 0:0":
        np.testing.assert_allclose(model.decision_function(parse_matrix(content)), expected)
        assert parse_matrix(content, like=model).toarray().tolist() == [[0, 2, 0]]

    model.fit(parse_matrix(b"1 1:3\n2 2:3"), [1, 2])
    with pytest.warns(fl.DataConversionWarning, match="index 0"):
        scores = model.decision_function(parse_matrix(b"1 0:9 2:1"))
    np.testing.assert_allclose(scores, model.decision_function([[0, 1]]))


@pytest.mark.peak_memory
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("file_name", ["large", "large.gz"])
def test_read_peak_memory_is_close_to_matrix_size(file_name, tmp_path, run_python):
    """Measure the peak RSS, because under NumPy 2.6 tracemalloc counts an array twice while it is resized in place."""
    line = b"1 " + b" ".join(b"%d:0.25" % index for index in range(1, 51)) + b"\n"
    content = line * 200_000
    path = tmp_path / file_name
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
    script = f"""
        import scipy.sparse
        from fastlin.io import read_svmlight
        def read_peak_bytes():
            return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        initial_peak_bytes = read_peak_bytes()
        X, _ = read_svmlight({str(path)!r}, n_jobs=2)
        print((read_peak_bytes() - initial_peak_bytes) / (X.data.nbytes + X.indices.nbytes))
    """
    assert 0.9 < float(run_python(script)) < 1.5


MATRIX_OPERATIONS = {
    "slice": lambda X: X[:4],
    "indices": lambda X: X[[0, 1, 2, 3]],
    "mask": lambda X: X[np.ones(4, bool), :],
    "ellipsis": lambda X: X[np.arange(4), ...],
    "leading-columns": lambda X: X[:, :3],
    "split": lambda X: train_test_split(X[[0, 1, 2, 3, 0]], train_size=4, shuffle=False)[0],
    "copy": lambda X: X.copy(),
    "astype": lambda X: X.astype(np.float32),
    "scalar-arithmetic": lambda X: (2 * X) / 2,
    "pickle": lambda X: pickle.loads(pickle.dumps(X))[:4],
}


@pytest.mark.parametrize("operation", MATRIX_OPERATIONS.values(), ids=MATRIX_OPERATIONS)
def test_derived_matrix_keeps_its_index_base(operation):
    X_train, y_train = read_svmlight(io.BytesIO(b"1 0:1 1:1\n0 0:1 2:1\n" * 2))
    X_test, y_test = read_svmlight(io.BytesIO(b"1 1:1 3:1\n0 2:1 3:1\n" * 2))
    assert X_train.shape == X_test.shape
    expected = fl.LinearSVC().fit(X_train, y_train).decision_function(X_test)
    assert ((expected > 0) == y_test).all()

    model = fl.LinearSVC().fit(operation(X_train), y_train)
    np.testing.assert_allclose(model.decision_function(operation(X_test)), expected, rtol=1e-5)
    for rows in X_test, map(X_test.__getitem__, range(4)), map(X_test.getrow, range(4)):
        np.testing.assert_allclose([model.decision_function_one(row) for row in rows], expected, rtol=1e-5)


def test_rearranged_columns_have_no_index_base():
    X, _ = read_svmlight(io.BytesIO(b"1 0:1 1:2\n0 0:3 1:4\n"))
    assert X[1, 1] == 4
    for matrix in X[:, ::-1], X[:, [1, 0]], X[:, 1:], X.T, X @ X:
        assert getattr(matrix, "fastlin_columns", None) is None
