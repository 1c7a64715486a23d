"""Fits on a local Dask cluster of worker processes, compared with the same fits in memory."""

import os
import signal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import synthetic_data
from distributed import Client, LocalCluster, wait
from out_of_core_cases import CONVEX_MODELS, GENERATIVE_MODELS, assert_same_optimum, make_sorted_dataset

import fastlin as fl
from fastlin._data.partitioned import dask_dataset as on_dask

# Dask leaves sockets and coroutines to the garbage collector when a worker is killed.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
UNEVEN_CHUNK_SIZES = (3, 0, 500, 393, 4)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def to_dask_array(array, row_chunks=UNEVEN_CHUNK_SIZES):
    return da.from_array(array, (row_chunks, *array.shape[1:]), asarray=False)


@pytest.mark.parametrize(
    ("model_name", "data_type", "n_classes"),
    [(name, data_type, 2) for name in CONVEX_MODELS for data_type in ("unscaled", "sparse") if name != "hinge"]
    + [
        ("hinge", "dense", 2),
        ("logistic", "unscaled", 3),
        ("logistic", "sparse", 3),
        ("elastic-net", "sparse", 3),
        ("squared-hinge", "dense", 3),
    ],
)
def test_fit_reaches_in_memory_optimum(client, model_name, data_type, n_classes):
    X, y = make_sorted_dataset(data_type, n_classes)
    sample_weight = np.arange(len(y)) % 3
    model = CONVEX_MODELS[model_name]().fit(to_dask_array(X), to_dask_array(y), to_dask_array(sample_weight, 200))
    assert_same_optimum(model, X, y, sample_weight)


@pytest.mark.parametrize("model_name", GENERATIVE_MODELS)
def test_generative_model_matches_in_memory_fit(client, model_name):
    X, y = make_sorted_dataset("dense", 3)
    X = np.abs(X)
    sample_weight = 1.0 + np.arange(len(y)) % 3
    model = GENERATIVE_MODELS[model_name]().fit(da.from_array(X, (200, 4)), y, sample_weight)
    expected = GENERATIVE_MODELS[model_name]().fit(X, y, sample_weight)
    np.testing.assert_allclose(model.predict_log_proba(X), expected.predict_log_proba(X), rtol=1e-7, atol=1e-9)


def test_dataframe_fit_and_lazy_predictions_match_in_memory_results(client):
    X, y = make_sorted_dataset("unscaled", 3)
    table = pd.DataFrame(X).add_prefix("x").assign(label=np.array(list("abcd"))[y])
    dropped_rows = range(150, 401)  # Includes all rows of the second partition.
    frame = dd.from_pandas(table, 5).map_partitions(lambda partition: partition.drop(dropped_rows, errors="ignore"))
    table = table.drop(dropped_rows)
    features = frame.drop(columns="label")
    labels = table.pop("label")
    for y_input in frame.label, labels, to_dask_array(labels.to_numpy(str), 100):
        model = fl.LogisticRegression().fit(features, y_input)
        assert_same_optimum(model, table, labels)
    assert model.feature_names_in_.tolist() == list(table)

    y_pred = model.predict(features)
    probabilities = model.predict_proba(to_dask_array(X))
    expected_probabilities = model.predict_proba(X)
    assert isinstance(y_pred, da.Array)
    assert probabilities.shape == (900, 4)
    assert (y_pred.compute() == model.predict(table)).all()
    assert model.score(features, frame.label) == pytest.approx(model.score(table, labels))
    model.coef_ *= 0  # Must not affect a task graph that was built earlier.
    np.testing.assert_allclose(probabilities.compute(), expected_probabilities, atol=1e-12)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame)


def test_fit_aligns_partition_columns_by_name(client, tmp_path):
    X, y = make_sorted_dataset("dense", 2)
    table = pd.DataFrame(X).add_prefix("x")
    table[:400].to_csv(tmp_path / "0.csv", index=False)
    table[400:].iloc[:, ::-1].to_csv(tmp_path / "1.csv", index=False)
    frame = dd.read_csv(tmp_path / "*.csv")
    model = fl.LogisticRegression().fit(frame, y)
    assert_same_optimum(model, table, y)
    with pytest.raises(ValueError, match="Partition 1: The feature names"):
        model.score(frame, y)
    table[400:].rename(columns={"x0": "other"}).to_csv(tmp_path / "1.csv", index=False)
    with pytest.raises(ValueError, match="Partition 1 has the columns"):
        model.fit(dd.read_csv(tmp_path / "*.csv"), y)


def test_labels_align_with_differently_partitioned_features(client, tmp_path):
    X, y = make_sorted_dataset("dense", 2)
    table = pd.DataFrame(X).add_prefix("x")
    dd.from_pandas(table.assign(y=y), 4).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    sample_weight = np.arange(len(y))
    for features, labels in (
        (frame.drop(columns="y"), frame.y),
        (frame.drop(columns="y"), to_dask_array(y, 250)),
        (frame.drop(columns="y"), dd.from_pandas(pd.Series(y), 7)),
        (to_dask_array(X, (0, 3, 0, 500, 397, 0)), frame.y),
        (to_dask_array(X, 300), to_dask_array(y)),
    ):
        model = fl.LogisticRegression().fit(features, labels)
        assert_same_optimum(model, X, y)
        assert model.score(features, labels, sample_weight) == pytest.approx(model.score(X, y, sample_weight))


def test_score_applies_preprocessor_to_dataframe(client):
    table = pd.DataFrame({"city": list("abac") * 5})
    y = np.tile([0, 1, 0, 0], 5)
    encoder = fl.tables.TableEncoder()
    model = fl.LogisticRegression(C=100).fit(encoder.fit_transform(table), y)
    model.preprocessor_ = encoder
    y[0] = 1
    assert model.score(dd.from_pandas(table, 3), y) == pytest.approx(0.95)


@pytest.mark.parametrize("is_text", [False, True])
def test_fit_applies_and_keeps_preprocessor(client, is_text):
    table = pd.DataFrame({"city": ["Oslo", "Rome", "Oslo", "Bern"] * 5, "age": np.arange(20.0), "label": [0, 1] * 10})
    columns = "city" if is_text else ["city", "age"]
    preprocessor = fl.text.CountVectorizer() if is_text else fl.tables.TableEncoder(scale=False)
    features = preprocessor.fit_transform(table[columns])
    model = fl.MultinomialNB()
    model.preprocessor_ = preprocessor
    frame = dd.from_pandas(table, 4)
    frame = frame[frame["age"] >= 5]  # the first partition is empty
    model.fit(frame[columns], frame["label"])
    expected = fl.MultinomialNB().fit(features[5:], table["label"][5:]).decision_function(features)
    np.testing.assert_allclose(model.decision_function(table[columns]), expected)

    numeric_frame = frame[["age"]].rename(columns={"age": "other"})
    assert not hasattr(model.fit(numeric_frame, frame["label"]), "preprocessor_")


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_fit_does_not_move_partitions_and_converges_in_few_rounds(client):
    def count_received_bytes(dask_worker):
        return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)

    X, y = synthetic_data.make_dense(200_000, 20)
    X_dask = to_dask_array(X, 25_000).persist()
    y_dask = to_dask_array(y, 25_000).persist()
    wait((X_dask, y_dask))
    partition_workers = client.who_has(X_dask)
    bytes_before = sum(client.run(count_received_bytes).values())
    model = fl.LogisticRegression().fit(X_dask, y_dask)
    bytes_after = sum(client.run(count_received_bytes).values())
    assert bytes_after - bytes_before < X.nbytes / 10
    assert client.who_has(X_dask) == partition_workers
    assert model.n_rounds_ <= 15
    assert (model.coef_ == fl.LogisticRegression().fit(X_dask, y_dask).coef_).all()
    assert_same_optimum(model, X, y)


@pytest.mark.parametrize(("model_name", "round_number"), [("logistic", 4), ("hinge", 25)])
def test_killed_worker_does_not_change_coefficients(client, model_name, round_number, monkeypatch):
    client.wait_for_workers(2, 60)
    X, y = make_sorted_dataset("dense", 2)
    expected = CONVEX_MODELS[model_name]().fit(to_dask_array(X), to_dask_array(y))
    original_map_reduce = on_dask.DaskDataset.map_reduce
    killed_pids = []

    def kill_worker_and_map_reduce(self, *args, **kwargs):
        if self.n_rounds == round_number:
            worker_pids = client.run(os.getpid)
            killed_pids.append(worker_pids[self.worker_addresses[2]])
            os.kill(killed_pids[0], signal.SIGKILL)
        return original_map_reduce(self, *args, **kwargs)

    monkeypatch.setattr(on_dask.DaskDataset, "map_reduce", kill_worker_and_map_reduce)
    model = CONVEX_MODELS[model_name]().fit(to_dask_array(X), to_dask_array(y))
    assert (model.coef_ == expected.coef_).all()
    assert len(killed_pids) == 1
    client.wait_for_workers(2, 60)


def test_invalid_or_unsupported_input_raises(client):
    X, y = make_sorted_dataset("dense", 2)
    X_with_nan = X.copy()
    X_with_nan[510, 2] = np.nan
    X_dask = to_dask_array(X)
    X_dask_nan = to_dask_array(X_with_nan)
    for invalid_call, message in (
        (lambda: fl.LinearDiscriminantAnalysis().fit(X_dask_nan, y), "Partition 3: X contains NaN at row 7, column 2"),
        (lambda: fl.LinearSVC().fit(X, y).predict(X_dask_nan).compute(), "Partition 3: X contains NaN at row 7"),
        (lambda: fl.MultinomialNB().fit(X_dask, y), r"Partition \d.*: Negative values"),
        (lambda: fl.LinearSVC().fit(X_dask, y[1:]), "inconsistent numbers"),
        (lambda: fl.LinearSVC().fit(X_dask, np.c_[y, y]), "Multilabel targets"),
        (lambda: fl.LinearSVC().fit(X_dask), "requires y"),
        (lambda: fl.Perceptron().fit(X_dask, y), "do not support Dask"),
        (lambda: fl.KernelClassifier().fit(X_dask, y), "only for rows in memory"),
        (lambda: fl.MultinomialNB().partial_fit(X_dask, y), "only for rows in memory"),
    ):
        with pytest.raises(ValueError, match=message):
            invalid_call()


def test_train_command_uses_scheduler_and_recovers_from_killed_worker(client, run_command, monkeypatch):
    X, y = make_sorted_dataset("dense", 3)
    monkeypatch.setattr("fastlin._data.partitioned.disk.PARTITION_BYTES", 20_000)
    monkeypatch.setattr("fastlin.io.svmlight.chunks.CHUNK_BYTES", 10_000)
    fl.io.write_svmlight(X, y, "data")
    original_map_reduce = on_dask.DaskDataset.map_reduce

    def kill_worker_and_map_reduce(self, *args, **kwargs):
        if self.n_rounds == 3:
            worker_pids = client.run(os.getpid)
            os.kill(worker_pids[self.worker_addresses[0]], signal.SIGKILL)
        return original_map_reduce(self, *args, **kwargs)

    monkeypatch.setattr(on_dask.DaskDataset, "map_reduce", kill_worker_and_map_reduce)
    assert "the workers of" in run_command(f"fastlin train data -o model --scheduler {client.scheduler.address}")
    assert_same_optimum(fl.load("model"), X, y)


def test_fit_without_client_raises(run_python):
    script = """
        import dask.array as da, fastlin
        try:
            fastlin.LinearSVC().fit(da.ones((4, 2)), [0, 1, 0, 1])
        except ValueError as error:
            print(error)
    """
    assert "distributed.Client()" in run_python(script)


def write_wide_parquet_files(directory):
    """Write four files whose column "unused" cannot be read, and return the other columns as one frame."""
    X, y = make_sorted_dataset("dense", 2)
    table = pd.DataFrame(X[:, :3], columns=["a", "b", "c"]).assign(label=y, weight=1.0 + np.arange(len(y)) % 3)
    for index, rows in enumerate(np.array_split(np.arange(len(table)), 4)):
        path = directory / f"{index}.parquet"
        table.iloc[rows].assign(unused=rows / 7).to_parquet(path, index=False, use_dictionary=False)
        with open(path, "r+b") as file:
            file.seek(pq.read_metadata(path).row_group(0).column(len(table.columns)).data_page_offset)
            file.write(b"\xff" * 64)
    return table


def test_only_used_parquet_columns_are_read(client, tmp_path):
    table = write_wide_parquet_files(tmp_path)
    with pytest.raises(OSError):
        pd.read_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    columns = ["a", "b", "c"]
    for selection, expected_rows in (frame, table), (frame[frame.a > 0], table[table.a > 0]):
        model = fl.LinearDiscriminantAnalysis().fit(selection[columns], selection.label, selection.weight)
        expected = fl.LinearDiscriminantAnalysis().fit(
            expected_rows[columns], expected_rows.label, expected_rows.weight
        )
        np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-9)
    np.testing.assert_array_equal(model.predict(frame[columns]).compute(), expected.predict(table[columns]))
    assert model.score(frame[columns], frame.label) == pytest.approx(expected.score(table[columns], table.label))


def test_rows_stay_aligned_after_steps_that_reorder_them(client):
    table = pd.DataFrame({"x": np.arange(400) % 2, "label": np.arange(400) % 2, "key": np.arange(400) % 7})
    frame = dd.from_pandas(table, 4)
    model = fl.LinearClassifier.from_weights({"x": 1.0}, intercept=-0.5)
    for reordered in frame.shuffle("key"), frame.map_partitions(pd.DataFrame.sample, frac=1):
        assert model.score(reordered[["x"]], reordered.label) == 1
