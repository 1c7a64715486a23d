"""Waiting for the workers of a Dask cluster, with a timeout. Dask itself would wait forever."""

import logging
import sys
from contextlib import suppress
from typing import Any

from fastlin._utils.imports import import_optional

WORKER_TIMEOUT_SECONDS = 60  # lets Dask restart a worker, without blocking forever on a cluster that has shut down
WORKER_TIMEOUT_KEY = "fastlin.worker-timeout"  # in Dask's configuration
POLL_INTERVAL_SECONDS = 0.3  # between checks for lost workers


def wait_for_workers(client: Any) -> list[str]:
    """Return the sorted addresses of the cluster's workers. If there are none, log a warning and wait for one.

    An adaptive cluster starts workers only for submitted tasks, so submit those first.
    """
    while not (workers := client.nthreads()):
        timeout = import_optional("dask.config", "dask").get(WORKER_TIMEOUT_KEY, WORKER_TIMEOUT_SECONDS)
        logging.getLogger("fastlin").warning(
            "The Dask cluster has no workers. Waiting up to %s seconds for one to join.", timeout
        )
        try:
            client.wait_for_workers(1, timeout=timeout)
        except TimeoutError:
            raise TimeoutError(
                f"The Dask cluster has no workers, and none joined within {timeout} seconds. Start a worker, or allow"
                f" more time with dask.config.set({{{WORKER_TIMEOUT_KEY!r}: seconds}})."
            ) from None
    return sorted(workers)


def poll_future(future: Any) -> bool:
    """Wait for at most `POLL_INTERVAL_SECONDS`, and return whether the future is done."""
    with suppress(TimeoutError):
        if not future.done():
            future.exception(POLL_INTERVAL_SECONDS)
    return bool(future.done())


def compute_tasks(tasks: list[Any]) -> list[Any]:
    """Return the results of delayed `tasks`, as `dask.compute` does, but raise if the cluster stays without workers."""
    dask = import_optional("dask", "dask")
    persisted_tasks = dask.persist(*tasks)
    futures = sys.modules["distributed"].futures_of(persisted_tasks) if "distributed" in sys.modules else []
    for future in futures:
        while not poll_future(future):
            wait_for_workers(future.client)
    return list(dask.compute(*persisted_tasks))
