"""Timing and memory measurement. Compared calls are interleaved, so that system noise affects them equally."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

# Thread pools busy-wait for a short time after a call. This pause keeps them from slowing the next measurement.
THREAD_POOL_IDLE_SECONDS = 0.1
# A call that is faster than this is repeated until the total reaches it, and the median is reported.
MIN_MEASUREMENT_SECONDS = 0.1
# Lower limits on the round count and total duration of `time_interleaved_medians`.
MIN_INTERLEAVED_ROUNDS = 5
MIN_INTERLEAVED_SECONDS = 1.5


def time_call(function: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    """Call `function(*args)` once, and return (elapsed seconds, result)."""
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def time_and_discard(function: Callable[[], object]) -> float:
    """Call `function` once, and return the elapsed seconds, including the deallocation of its result."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_median_seconds(function: Callable[[], object]) -> float:
    time.sleep(THREAD_POOL_IDLE_SECONDS)
    durations: list[float] = []
    while sum(durations) < MIN_MEASUREMENT_SECONDS:
        durations.append(time_and_discard(function))
    return float(np.median(durations))


def time_interleaved(*functions: Callable[[], object], n_rounds: int = 5) -> np.ndarray:
    """Time each function once per round, and return the seconds as an array of shape (n_rounds, n_functions)."""
    return np.array([[measure_median_seconds(function) for function in functions] for _ in range(n_rounds)])


def time_interleaved_medians(*functions: Callable[[], object]) -> list[float]:
    """Call the functions in alternation with no pause between calls, and return the median seconds of each."""
    durations: list[list[float]] = [[] for _ in functions]
    while len(durations[0]) < MIN_INTERLEAVED_ROUNDS or sum(map(sum, durations)) < MIN_INTERLEAVED_SECONDS:
        for function, function_durations in zip(functions, durations, strict=True):
            function_durations.append(time_and_discard(function))
    return [statistics.median(function_durations) for function_durations in durations]


def measure_peak_bytes(function: Callable[..., Any], *args: Any) -> tuple[int, Any]:
    """Call `function(*args)` under tracemalloc, and return (peak allocated bytes, result)."""
    tracemalloc.start()
    result = function(*args)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes, result


def print_comparison(label: str, seconds: np.ndarray, note: str = "") -> None:
    """Print the median speedup. `seconds` has a row per round, with fastlin's time first and the baseline's second."""
    speedup = np.median(seconds[:, 1] / seconds[:, 0])
    fastlin_ms, baseline_ms = 1e3 * np.median(seconds[:, :2], axis=0)
    print(f"{label:44}{speedup:6.1f}x  fastlin {fastlin_ms:.3g} ms, baseline {baseline_ms:.3g} ms  {note}", flush=True)
