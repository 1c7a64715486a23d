"""Resending the lost partitions of a scan, with a mock Dask client."""

from unittest import mock

import pytest

from fastlin._data.partitioned.dask_workers import WORKER_TIMEOUT_SECONDS
from fastlin._parallel.executor import SERIAL_EXECUTOR
from fastlin.io import scan


@pytest.fixture
def client():
    client = mock.MagicMock()
    client.nthreads.return_value = {"first-worker": 1}
    return client


@pytest.fixture
def resend_partition(client, tmp_path):
    """Yield the callback with which the Dask data set resends a partition, after the only worker has died."""
    pytest.importorskip("distributed")
    (tmp_path / "data").write_text("1 1:1\n-1 2:1\n")
    with scan(tmp_path / "data") as dataset, mock.patch("fastlin._data.partitioned.dask_dataset.DaskDataset") as cls:
        dataset.client = client
        with dataset.open_dataset(None, SERIAL_EXECUTOR):
            client.nthreads.return_value = {}
            client.scatter.reset_mock()
            yield cls.call_args.args[-1]


def test_resend_waits_for_a_replacement_worker(client, resend_partition):
    def start_worker(n_workers, timeout):
        client.nthreads.return_value = {"second-worker": 1}

    client.wait_for_workers.side_effect = start_worker
    resend_partition(0)
    client.wait_for_workers.assert_called_once_with(1, timeout=WORKER_TIMEOUT_SECONDS)
    assert client.scatter.call_args.args[1] == ["second-worker"]


def test_resend_raises_if_no_worker_joins_before_the_timeout(client, resend_partition):
    client.wait_for_workers.side_effect = TimeoutError
    with pytest.raises(TimeoutError, match=f"has no workers, and none joined within {WORKER_TIMEOUT_SECONDS}"):
        resend_partition(0)
    client.scatter.assert_not_called()
