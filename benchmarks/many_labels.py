"""Measure the fit time and peak memory for 2,000 classes or labels on 100,000 synthetic sparse rows."""

import argparse
import time
import tracemalloc

import numpy as np
import scipy.sparse as sp

import fastlin

N_SAMPLES = 100_000
N_CLASSES = 2_000
N_FEATURES = 5_000
TOKENS_PER_ROW = 12
TOPIC_TOKENS_PER_CLASS = 8
TOPIC_TOKEN_PROBABILITY = 0.5


def make_dataset() -> tuple[sp.csr_array, np.ndarray]:
    """Return (X, y). Each token is drawn either from the topic of the row's class or from a Zipf distribution."""
    rng = np.random.default_rng(0)
    zipf_labels = (N_CLASSES ** rng.random(N_SAMPLES - N_CLASSES)).astype(int)
    y = np.append(np.arange(N_CLASSES), zipf_labels)  # every class occurs at least once

    tokens_shape = (N_SAMPLES, TOKENS_PER_ROW)
    topics = rng.integers(N_FEATURES, size=(N_CLASSES, TOPIC_TOKENS_PER_CLASS))
    is_topic_token = rng.random(tokens_shape) < TOPIC_TOKEN_PROBABILITY
    topic_tokens = topics[y[:, None], rng.integers(TOPIC_TOKENS_PER_CLASS, size=tokens_shape)]
    background_tokens = (N_FEATURES ** rng.random(tokens_shape)).astype(int)
    indices = np.where(is_topic_token, topic_tokens, background_tokens).ravel()

    values = np.full(indices.size, TOKENS_PER_ROW**-0.5)
    indptr = TOKENS_PER_ROW * np.arange(N_SAMPLES + 1)
    X = sp.csr_array((values, indices, indptr), shape=(N_SAMPLES, N_FEATURES))
    X.sum_duplicates()
    return X, y


def main() -> None:
    X, y = make_dataset()
    label_indicator = sp.csr_array((np.ones(N_SAMPLES), y, np.arange(N_SAMPLES + 1)))
    cases = {
        "ovr": (fastlin.LinearSVC(), y),
        "multilabel": (fastlin.LogisticRegression(), label_indicator),
        "softmax": (fastlin.LogisticRegression(), y),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=cases)
    args = parser.parse_args()

    coef_megabytes = 8 * N_CLASSES * N_FEATURES / 1e6
    scores_megabytes = 8 * N_SAMPLES * N_CLASSES / 1e6
    print(f"coef_ takes {coef_megabytes:.0f} MB; an (n_samples, n_classes) array would take {scores_megabytes:.0f} MB.")
    for name in args.names:
        model, targets = cases[name]
        tracemalloc.start()
        start = time.perf_counter()
        model.fit(X, targets)
        seconds = time.perf_counter() - start
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(
            f"{name:12}{seconds:6.1f} s, peak {peak_bytes / 1e6:.0f} MB, gap {model.gap_:.0e}, solver {model.solver_}",
            flush=True,
        )


if __name__ == "__main__":
    main()
