"""Benchmarks of file input and output, text vectorisation and the commands, on synthetic data."""

import numpy as np
import pytest
import scipy.sparse as sp

import fastlin
from fastlin.cli.program import run

N_DOCUMENTS = 5000
VOCABULARY_SIZE = 30_000
WORDS_PER_DOCUMENT = 100
VOCABULARY = np.array([f"w{index:x}" for index in range(VOCABULARY_SIZE)])


def make_document(rng):
    """Return a document whose word frequencies follow Zipf's law."""
    word_indices = (VOCABULARY_SIZE ** rng.random(WORDS_PER_DOCUMENT)).astype(int) - 1
    return " ".join(VOCABULARY[word_indices])


RNG = np.random.default_rng(0)
TEXTS = [make_document(RNG) for _ in range(N_DOCUMENTS)]
X = sp.csr_array(fastlin.text.TfidfVectorizer().fit_transform(TEXTS))
Y = RNG.integers(0, 2, N_DOCUMENTS)


@pytest.mark.parametrize(
    ("class_name", "options"),
    [
        ("TfidfVectorizer", {}),
        ("TfidfVectorizer", {"ngram_range": (1, 2)}),
        ("CountVectorizer", {"analyzer": "char_wb", "ngram_range": (3, 4)}),
        ("HashingVectorizer", {}),
    ],
    ids=str,
)
def test_vectorizer(measure_throughput, class_name, options):
    vectorizer_class = getattr(fastlin.text, class_name)
    matrix = measure_throughput(lambda: vectorizer_class(**options).fit_transform(TEXTS), X)
    assert matrix.shape[0] == len(TEXTS)


@pytest.mark.parametrize("operation", ["write", "read"])
def test_svmlight(measure_throughput, operation, tmp_path):
    path = tmp_path / "data"
    fastlin.io.write_svmlight(X, Y, path)
    if operation == "read":
        measure_throughput(lambda: fastlin.io.read_svmlight(path), X)
    else:
        measure_throughput(lambda: fastlin.io.write_svmlight(X, Y, path), X)
    assert fastlin.io.read_svmlight(path)[0].nnz == X.nnz


def test_out_of_core_fit_from_cache(measure_throughput, tmp_path):
    fastlin.io.write_svmlight(X, Y, tmp_path / "data")
    with fastlin.io.scan(tmp_path / "data") as dataset:
        model = fastlin.LogisticRegression().fit(dataset)
        fitted = measure_throughput(lambda: model.fit(dataset), X)
    assert fitted.converged_


@pytest.mark.parametrize(
    "command",
    [
        "fastlin train data.csv -q -o model",
        "fastlin predict model data.csv -o out",
        "fastlin-train -q data.svm liblinear_model",
        "fastlin-predict -q data.svm liblinear_model out",
    ],
)
def test_commands(measure_throughput, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = ["amount,kind,text,label\n"]
    for index, (text, label) in enumerate(zip(TEXTS, Y, strict=True)):
        amount = index % 97 / 7
        category = f"kind {index % 5}"
        lines.append(f"{amount},{category},{text},{label}\n")
    (tmp_path / "data.csv").write_text("".join(lines))
    fastlin.io.write_svmlight(X, Y, "data.svm")
    run("fastlin", ["train", "data.csv", "-q", "-o", "model"])
    run("fastlin-train", ["-q", "data.svm", "liblinear_model"])
    program, *arguments = command.split()
    exit_code = measure_throughput(lambda: run(program, arguments), X)
    assert exit_code == 0
