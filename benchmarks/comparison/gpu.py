"""Softmax regression on float32 CUDA tensors: fastlin against scikit-learn on the same GPU.

    python benchmarks/comparison/gpu.py [PROBLEM ...]

fastlin runs with its defaults. scikit-learn runs at the loosest tolerance, of a geometric sequence, that brings it
within 1e-4 of the best objective found. It requires PyTorch for CUDA, and sentence-transformers for WordNet.

Without a GPU, it forces CPU tensors through fastlin's device code, and only counts the operations of a fit.
"""

from __future__ import annotations

import functools
import math
import os
import signal
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn's array API dispatch requires this before SciPy is imported

import numpy as np
import sklearn
import torch
from sklearn.linear_model import LogisticRegression as SklearnLogisticRegression
from torch.utils.flop_counter import FlopCounterMode
from workloads import load_wordnet_glosses, load_workload

import fastlin
from fastlin._data.device import detection
from fastlin._data.device.backend import TorchBackend
from fastlin._optimize.datafits.device import DeviceDatafit

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TARGET_SUBOPTIMALITY = 1e-4
BASELINE_TOLS = [10 ** (-exponent / 2) for exponent in range(3, 17)]
BASELINE_TIMEOUT_SECONDS = 30
N_REPEATS = 5
MAX_REPEAT_SECONDS = 6  # a measurement is not repeated once it has taken this long in total
OBJECTIVE_CHUNK_ROWS = 50_000

EMBEDDING_SIZE = 768
CLASS_CENTER_NORM = 4.0  # in units of the within-class standard deviation, so that the classes overlap
SEARCH_CS = np.geomspace(1e-4, 1, 10)

Data = tuple[torch.Tensor, torch.Tensor]


class Problem(NamedTuple):
    load: Callable[[], Data]
    C: float


def generate_embeddings(n_samples: int, n_classes: int) -> Data:
    """Return Gaussian classes with a shared covariance, whose eigenvalues decay as 1 / rank, and a non-zero mean."""
    generator = torch.Generator(DEVICE).manual_seed(0)
    draw_normal = functools.partial(torch.randn, generator=generator, device=DEVICE)
    y = torch.randint(n_classes, (n_samples,), generator=generator, device=DEVICE)
    centers = draw_normal(n_classes, EMBEDDING_SIZE) * CLASS_CENTER_NORM / math.sqrt(EMBEDDING_SIZE)
    variances = 1 / torch.arange(1, EMBEDDING_SIZE + 1, device=DEVICE)
    rotation, _ = torch.linalg.qr(draw_normal(EMBEDDING_SIZE, EMBEDDING_SIZE))
    mixing = (variances / variances.mean()).sqrt()[:, None] * rotation
    return torch.addmm(draw_normal(EMBEDDING_SIZE) / 2, draw_normal(n_samples, EMBEDDING_SIZE) + centers[y], mixing), y


def load_fashion() -> Data:
    X, y = load_workload("fashion")
    return torch.tensor(X, dtype=torch.float32, device=DEVICE), torch.tensor(y, device=DEVICE)


@functools.cache
def embed_wordnet() -> Data:
    """Return the unit-norm all-MiniLM-L6-v2 embeddings of the WordNet glosses: 117,659 x 384, in 45 classes."""
    from sentence_transformers import SentenceTransformer

    glosses, labels = load_wordnet_glosses()
    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device=DEVICE).float()
    X = encoder.encode(glosses, batch_size=1024, convert_to_tensor=True).clone()
    return X, torch.tensor(np.unique(labels, return_inverse=True)[1], device=DEVICE)


def standardize_wordnet() -> Data:
    X, y = embed_wordnet()
    return (X - X.mean(dim=0)) / X.std(dim=0), y


PROBLEMS = {
    "fashion": Problem(load_fashion, 0.1),
    "wordnet": Problem(embed_wordnet, 0.1),
    "wordnet_standardized": Problem(standardize_wordnet, 0.1),
    "generated": Problem(functools.partial(generate_embeddings, 100_000, 100), 0.1),
    "million": Problem(functools.partial(generate_embeddings, 1_000_000, 1000), 0.1),
}


def time_on_gpu(function: Callable[[], Any]) -> tuple[float, Any]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = function()
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def measure_median_seconds(function: Callable[[], Any]) -> float:
    durations: list[float] = []
    while len(durations) < N_REPEATS and sum(durations) < MAX_REPEAT_SECONDS:
        durations.append(time_on_gpu(function)[0])
    return statistics.median(durations)


def compute_objective(model: Any, X: torch.Tensor, y: torch.Tensor, C: float) -> float:
    coef = torch.as_tensor(model.coef_, device=DEVICE).double()
    intercept = torch.as_tensor(model.intercept_, device=DEVICE).double()
    loss = sum(
        torch.nn.functional.cross_entropy(rows.double() @ coef.T + intercept, labels, reduction="sum")
        for rows, labels in zip(X.split(OBJECTIVE_CHUNK_ROWS), y.split(OBJECTIVE_CHUNK_ROWS), strict=True)
    )
    return float(C * loss + coef.square().sum() / 2)


def fit_baseline(X: torch.Tensor, y: torch.Tensor, C: float, tol: float) -> Any:
    """Fit scikit-learn on the GPU. Raise `TimeoutError` after `BASELINE_TIMEOUT_SECONDS`."""

    def raise_timeout(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(BASELINE_TIMEOUT_SECONDS)
    try:
        with sklearn.config_context(array_api_dispatch=True), warnings.catch_warnings(action="ignore"):
            return SklearnLogisticRegression(C=C, tol=tol, max_iter=100_000).fit(X, y)
    finally:
        signal.alarm(0)


def measure_baseline(X: torch.Tensor, y: torch.Tensor, C: float, best_objective: float) -> tuple[float, str]:
    """Return scikit-learn's seconds and a description. If it never solves the problem, they are a lower bound."""
    for tol in BASELINE_TOLS:
        fit = functools.partial(fit_baseline, X, y, C, tol)
        try:
            seconds, model = time_on_gpu(fit)
        except TimeoutError:
            return BASELINE_TIMEOUT_SECONDS, f"timed out at tol={tol:.0e}"
        suboptimality = compute_objective(model, X, y, C) / best_objective - 1
        description = f"tol={tol:.0e}, {int(model.n_iter_[0])} iterations, suboptimality {suboptimality:.0e}"
        if suboptimality <= TARGET_SUBOPTIMALITY:
            return measure_median_seconds(fit), description
    return seconds, f"not solved: {description}"


def measure_product_seconds(X: torch.Tensor, n_classes: int) -> float:
    """Return the time of the two TF32 products that any iteration needs: the scores and the gradient."""
    coef = torch.randn(X.shape[1], n_classes, device=DEVICE)
    torch.set_float32_matmul_precision("high")
    seconds = measure_median_seconds(lambda: X.T @ (X @ coef))
    torch.set_float32_matmul_precision("highest")
    return seconds


def compare(name: str) -> float:
    """Print the results of one problem, and return the speedup."""
    X, y = PROBLEMS[name].load()
    C = PROBLEMS[name].C
    first_seconds, _ = time_on_gpu(lambda: fastlin.LogisticRegression(C=C).fit(X, y))
    best_objective = compute_objective(fastlin.LogisticRegression(C=C, tol=1e-7).fit(X, y), X, y, C)

    model = fastlin.LogisticRegression(C=C)
    torch.cuda.reset_peak_memory_stats()
    initial_bytes = torch.cuda.memory_allocated()
    seconds = measure_median_seconds(lambda: model.fit(X, y))
    memory_ratio = 1 + (torch.cuda.max_memory_allocated() - initial_bytes) / X.nbytes
    suboptimality = compute_objective(model, X, y, C) / best_objective - 1
    assert suboptimality <= model.gap_ <= TARGET_SUBOPTIMALITY

    n_iter = int(model.n_iter_[0])
    floor_seconds = measure_product_seconds(X, len(model.classes_))
    baseline_seconds, description = measure_baseline(X, y, C, best_objective)
    print(
        f"{name}: {X.shape[0]:,} x {X.shape[1]}, {len(model.classes_)} classes, C={C}\n"
        f"  fastlin       {seconds:7.3f} s  (first fit {first_seconds:.2f} s) {n_iter} iterations,"
        f" gap {model.gap_:.0e}, suboptimality {suboptimality:.0e}, peak memory {memory_ratio:.2f} x X\n"
        f"  scikit-learn  {baseline_seconds:7.3f} s  {description}\n"
        f"  speedup {baseline_seconds / seconds:.1f}x; {1e3 * seconds / n_iter:.2f} ms per iteration including set-up,"
        f" against {1e3 * floor_seconds:.2f} ms for its two products",
        flush=True,
    )
    return baseline_seconds / seconds


def time_search() -> None:
    """Time a search over ten values of C on one 80/20 split of the largest problem, including the refit."""
    X, y = PROBLEMS["million"].load()
    split = np.split(np.arange(len(y)), [len(y) * 4 // 5])
    model = fastlin.LogisticRegressionCV(Cs=SEARCH_CS, cv=[split], use_legacy_attributes=False)
    torch.cuda.reset_peak_memory_stats()
    initial_bytes = torch.cuda.memory_allocated()
    seconds, _ = time_on_gpu(lambda: model.fit(X, y))
    memory_ratio = 1 + (torch.cuda.max_memory_allocated() - initial_bytes) / X.nbytes
    print(
        f"search: {seconds:.1f} s, peak memory {memory_ratio:.2f} x X, C_={model.C_:.2g}, accuracy"
        f" {model.scores_.max():.3f}, iterations {model.n_iter_.ravel().tolist()}"
    )


def count_operations(name: str) -> None:
    """Print the passes, the copies between host and device, and the flops of the matrix products of one fit."""
    X, y = PROBLEMS[name].load()
    model = fastlin.LogisticRegression(C=PROBLEMS[name].C)

    def record_calls(cls: type, method_name: str) -> Any:
        return mock.patch.object(cls, method_name, autospec=True, side_effect=getattr(cls, method_name))

    with (
        mock.patch.object(detection, "is_host_tensor", return_value=False),
        record_calls(DeviceDatafit, "evaluate") as evaluate,
        record_calls(TorchBackend, "to_host") as to_host,
        record_calls(TorchBackend, "from_host") as from_host,
        FlopCounterMode(display=False) as flop_counter,
    ):
        model.fit(X, y)
    float64_count = sum(call.args[0].dtype == torch.float64 for call in evaluate.call_args_list)
    floor_flops = 4 * X.numel() * len(model.classes_) * int(model.n_iter_[0])
    print(
        f"{name}: {model.n_iter_[0]} iterations, {evaluate.call_count} gradients ({float64_count} in float64),"
        f" {to_host.call_count} copies to the host and {from_host.call_count} to the device,"
        f" {flop_counter.get_total_flops() / 1e9:.0f} GFLOP against {floor_flops / 1e9:.0f} for two products per"
        f" iteration, gap {model.gap_:.0e}",
        flush=True,
    )


def main(names: list[str]) -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, scikit-learn {sklearn.__version__}")
    speedups = [compare(name) for name in names if name != "search"]
    if speedups:
        print(f"geometric mean of the speedups: {statistics.geometric_mean(speedups):.1f}x")
    if "search" in names:
        time_search()


if __name__ == "__main__":
    if DEVICE == "cuda":
        main(sys.argv[1:] or [*PROBLEMS, "search"])
    else:
        for problem_name in sys.argv[1:] or ["fashion", "generated"]:
            count_operations(problem_name)
