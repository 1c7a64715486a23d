"""Fuzz one of fastlin's parsers with Atheris. `tools/check fuzz` runs this script.

Usage: fuzz.py TARGET CORPUS_DIRECTORY [libFuzzer options]

An input is a finding if it raises an undocumented exception, fails a round trip, or gives a result that differs from
the reference implementation's.
"""

import io
import itertools
import json
import struct
import sys
import tempfile
import warnings
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import atheris
import numpy as np
from sklearn.feature_extraction import text as sklearn_text

with atheris.instrument_imports(include=["fastlin"]):
    import fastlin
    from fastlin._kernels.parsing.csv_cells import parse_numeric_cells, split_cells
    from fastlin._persistence import container, model_file
    from fastlin.io import read_svmlight, write_svmlight
    from fastlin.io.svmlight import chunks

SAVED_MODELS_DIRECTORY = Path(__file__).parents[1] / "tests/saved_models"
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
INPUT_PATH = Path(TEMPORARY_DIRECTORY.name) / "input"
LIBLINEAR_MODEL = b"solver_type L2R_LR\nnr_class 3\nlabel 1 -1 2\nnr_feature 1\nbias 1\nw\n0.5 -1e-3 2 \n1 2 3 \n"

# Limits the size of the test matrix when a fuzzed model file declares a very large number of features.
MAX_TEST_FEATURES = 1000
BOUNDARY_JSON_VALUES = [None, True, 0, -1, 1, 2, 7, 2**31, 2**63, 1e308, -0.5, "", []]
# A value copied from elsewhere in the header is this many times as likely to be chosen as each boundary value.
COPIED_VALUE_WEIGHT = 6


def fuzz_svmlight(data: bytes) -> None:
    """Check that a parsed matrix is valid CSR, and that writing and reading it again preserves it."""
    # Chunks of 16 to 2,048 bytes put chunk boundaries inside short inputs.
    chunks.CHUNK_BYTES = 16 << (len(data) % 8)
    try:
        X, y = read_svmlight(io.BytesIO(data))
    except ValueError:
        return
    X.check_format(full_check=True)
    if y.ndim == 1 and X.shape[0] > 0 and np.isfinite(y).all() and np.isfinite(X.data).all():
        write_svmlight(X, y, INPUT_PATH)
        X_reloaded, y_reloaded = read_svmlight(INPUT_PATH)
        assert np.array_equal(X_reloaded.data[X_reloaded.data != 0], X.data[X.data != 0])
        assert np.array_equal(y_reloaded, y)


def fuzz_tokenizer(data: bytes) -> None:
    """Compare a vectoriser with scikit-learn's. Three bytes select the options, and the rest are the documents."""
    analyzer_byte, ngram_byte, flags = data[:3].ljust(3, b"\0")
    documents = data[3:].decode(errors="ignore").split("\x01")
    min_ngram = 1 + ngram_byte % 3
    max_ngram = min_ngram + (ngram_byte // 3) % 3
    options = {
        "analyzer": ("word", "char", "char_wb")[analyzer_byte % 3],
        "ngram_range": (min_ngram, max_ngram),
        "lowercase": bool(flags & 1),
        "strip_accents": (None, "ascii", "unicode", None)[(flags >> 1) & 3],
        "stop_words": "english" if flags & 8 else None,
    }
    class_name = "HashingVectorizer" if flags & 16 else "CountVectorizer"
    matrices = []
    for module in fastlin.text, sklearn_text:
        with suppress(ValueError):  # raised for an empty vocabulary
            vectorizer = getattr(module, class_name)(**options)
            matrices.append(vectorizer.fit_transform(documents))
    if matrices:
        actual, expected = matrices  # fails if only one of the libraries raised
        assert abs(actual - expected).sum() < 1e-9


def fuzz_csv(data: bytes) -> None:
    """Compare the compiled CSV splitter with `bytes.split`, and the compiled number parser with `float`."""
    complete_lines = data.split(b"\n")[:-1]
    rows = [line.removesuffix(b"\r").split(b",") for line in complete_lines]
    n_columns = len(rows[0]) if rows else 2
    result = split_cells(data, ord(","), n_columns)
    if result is None:
        return
    offsets, text = result
    actual_cells = [text[start:stop].tobytes() for start, stop in itertools.pairwise(offsets)]
    expected_cells = [cell for column in zip(*rows, strict=True) for cell in column]
    assert actual_cells == expected_cells

    numbers = np.empty(len(expected_cells))
    if parse_numeric_cells(offsets, text, numbers):
        expected_numbers = [float(cell or "nan") for cell in expected_cells]
        assert np.array_equal(numbers, expected_numbers, equal_nan=True)


def fuzz_model_file(data: bytes) -> None:
    INPUT_PATH.write_bytes(encode_model_file(data))
    with suppress(fastlin.ModelFileError):
        call_model_methods(model_file.load(INPUT_PATH))


def fuzz_liblinear_model(data: bytes) -> None:
    INPUT_PATH.write_bytes(data)
    with suppress(ValueError):
        call_model_methods(fastlin.export.from_liblinear(INPUT_PATH))


def call_model_methods(model: fastlin.LinearClassifier) -> None:
    """Use a loaded model. Its parameters are validated on use, so `ValueError` and `TypeError` are allowed."""
    X = np.ones((2, min(model.n_features_in_, MAX_TEST_FEATURES)))
    calls = [lambda: model.predict(X), lambda: model.predict_one(X[0]), lambda: model.predict(["a text"])]
    if hasattr(model, "partial_fit"):
        calls.append(lambda: model.partial_fit(X, model.classes_[:2]))
    for call in calls:
        with suppress(ValueError, TypeError):
            call()


def compute_arrays_offset(header_size: int) -> int:
    """Return the offset of the arrays in a model file: the end of the header, rounded up to the alignment."""
    header_end = container.HEADER_OFFSET + header_size
    padding = -header_end % container.ALIGNMENT
    return header_end + padding


def append_checksum(content: bytes) -> bytes:
    return content + struct.pack("<I", zlib.crc32(content))


def encode_model_file(data: bytes) -> bytes:
    """Build a model file from a fuzzer input, which consists of a JSON header, a zero byte and the arrays.

    The checksums are computed here, because almost no mutated file would otherwise pass their verification.
    """
    header, _, arrays = data.partition(b"\0")
    arrays_offset = compute_arrays_offset(len(header))
    prefix = container.PREFIX.pack(container.MAGIC, container.VERSION, len(header), arrays_offset + len(arrays))
    padded_header = (append_checksum(prefix) + header).ljust(arrays_offset, b"\0")
    return append_checksum(padded_header + arrays)


def decode_model_file(content: bytes) -> bytes:
    """Convert a model file to a fuzzer input. This is the inverse of `encode_model_file`."""
    *_, header_size, content_size = container.PREFIX.unpack_from(content)
    header = content[container.HEADER_OFFSET : container.HEADER_OFFSET + header_size]
    arrays = content[compute_arrays_offset(header_size) : content_size]
    return header + b"\0" + arrays


def list_json_entries(root: dict) -> list[tuple[Any, Any]]:
    """Return a (parent, key or index) pair for each value nested in `root`, in breadth-first order."""
    entries = []
    queue = [root]
    for parent in queue:
        keys = list(parent) if isinstance(parent, dict) else range(len(parent))
        for key in keys:
            entries.append((parent, key))
            if isinstance(parent[key], dict | list):
                queue.append(parent[key])
    return entries


def mutate_model_input(data: bytes, max_size: int, seed: int) -> bytes:
    """Replace one value of the JSON header if `seed` is even, since byte mutations rarely produce valid JSON."""
    header_text, _, arrays = data.partition(b"\0")
    try:
        header = json.loads(header_text)
    except (ValueError, RecursionError):
        header = None
    entries = list_json_entries(header) if isinstance(header, dict) else []
    if not entries or seed % 2 == 1:
        return atheris.Mutate(data, max_size)

    rng = np.random.default_rng(seed)
    target_index, source_index = rng.integers(len(entries), size=2)
    target_parent, target_key = entries[target_index]
    source_parent, source_key = entries[source_index]
    candidates = BOUNDARY_JSON_VALUES + [source_parent[source_key]] * COPIED_VALUE_WEIGHT
    replacement = candidates[rng.integers(len(candidates))]
    target_parent[target_key] = json.loads(json.dumps(replacement))  # a deep copy, to avoid reference cycles
    mutated_header = json.dumps(header, separators=(",", ":")).encode()
    return (mutated_header + b"\0" + arrays)[:max_size]


TARGETS = {
    "svmlight": fuzz_svmlight,
    "tokenizer": fuzz_tokenizer,
    "csv": fuzz_csv,
    "model": fuzz_model_file,
    "liblinear": fuzz_liblinear_model,
}
UNICODE_DOCUMENTS = "The naïve İ ΣΑΣ ﬁn\t\tof_1 \x01日本語 😀 it's".encode()
SEED_INPUTS = {
    "svmlight": [
        b"+1 qid:3 1:0.5 7:-2e-3 # note\r\n-1 2:nan 2:1\n",
        b"\xef\xbb\xbf1,3 0:1.7976931348623157e308\n 4:1\n",
    ],
    "tokenizer": [bytes([option_byte, 4, option_byte]) + UNICODE_DOCUMENTS for option_byte in range(32)],
    "csv": [b"1,-2.5e3\r\n,nan\r\n", b"0.12345678901234567890,+7,.5\n" * 70],
    "model": [decode_model_file(path.read_bytes()) for path in sorted(SAVED_MODELS_DIRECTORY.rglob("*.fastlin"))],
    "liblinear": [LIBLINEAR_MODEL, LIBLINEAR_MODEL.replace(b"L2R_LR", b"MCSVM_CS")],
}


def main() -> None:
    warnings.simplefilter("ignore")
    target_name = sys.argv.pop(1)  # libFuzzer parses the remaining arguments
    target = TARGETS[target_name]
    corpus_directory = Path(sys.argv[1])
    corpus_directory.mkdir(parents=True, exist_ok=True)
    for index, seed_input in enumerate(SEED_INPUTS[target_name]):
        (corpus_directory / f"seed-{index}").write_bytes(seed_input)
    if target is fuzz_model_file:
        atheris.Setup(sys.argv, target, custom_mutator=mutate_model_input)
    else:
        atheris.Setup(sys.argv, target)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
