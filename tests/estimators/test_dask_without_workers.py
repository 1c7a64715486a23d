"""A Dask cluster that has no workers."""

import logging

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fastlin as fl

X = np.random.default_rng(0).normal(size=(40, 2))
y = X[:, 0] > X[::-1, 1]


@pytest.fixture
def cluster():
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **options) as cluster, Client(cluster):
        yield cluster


@pytest.mark.parametrize("method_name", ["fit", "score"])
def test_message_is_followed_by_timeout(cluster, caplog, method_name):
    method = getattr(fl.LogisticRegression().fit(X, y), method_name)
    # The partition lengths of a data frame are unknown, so they are computed first.
    for collection in da.from_array(X, (20, 2)), dd.from_pandas(pd.DataFrame(X), 2):
        caplog.clear()
        with dask.config.set({"fastlin.worker-timeout": 0.05}), pytest.raises(TimeoutError, match="has no workers"):
            method(collection, y)
        assert "The Dask cluster has no workers. Waiting up to 0.05 seconds" in caplog.text


def test_fit_continues_when_a_worker_joins(cluster, monkeypatch):
    monkeypatch.setattr(logging.getLogger("fastlin"), "warning", lambda *_: cluster.scale(1))
    model = fl.LinearDiscriminantAnalysis().fit(da.from_array(X, (20, 2)), y)
    np.testing.assert_allclose(model.coef_, fl.LinearDiscriminantAnalysis().fit(X, y).coef_)
