"""Add throughput, in rows and nonzeros per second, to pytest-benchmark's report and to its saved results."""

import pytest

THROUGHPUT_KEY = pytest.StashKey[list]()


@pytest.fixture
def measure_throughput(benchmark, request):
    """Provide `measure_throughput(function, X)`, which times `function()` and returns its result.

    The throughput is the size of X divided by the median time of one call.
    """

    def run_benchmark(function, X):
        result = benchmark(function)
        if benchmark.stats is not None:  # None under --benchmark-disable
            median_seconds = benchmark.stats.stats.median
            rows_per_second = X.shape[0] / median_seconds
            nonzeros_per_second = X.size / median_seconds
            benchmark.extra_info.update(rows_per_second=rows_per_second, nonzeros_per_second=nonzeros_per_second)
            throughputs = request.config.stash.setdefault(THROUGHPUT_KEY, [])
            throughputs.append((request.node.name, rows_per_second, nonzeros_per_second))
        return result

    return run_benchmark


def pytest_terminal_summary(terminalreporter, config):
    if THROUGHPUT_KEY not in config.stash:
        return
    terminalreporter.section("median throughput, in millions per second")
    terminalreporter.line(f"{'':60}{'rows':>10}{'nonzeros':>12}")
    for test_name, rows_per_second, nonzeros_per_second in config.stash[THROUGHPUT_KEY]:
        terminalreporter.line(f"{test_name:60}{rows_per_second / 1e6:10.2f}{nonzeros_per_second / 1e6:12.1f}")
