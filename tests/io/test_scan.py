"""Out-of-core fits on files opened with `scan`, compared with the same fits in memory."""

import gc
import os
import re
from pathlib import Path

import fitted_models
import loan_table
import numpy as np
import pandas as pd
import pytest
import synthetic_data
from hypothesis import given, settings
from hypothesis import strategies as st
from out_of_core_cases import CONVEX_MODELS, GENERATIVE_MODELS, assert_same_optimum, make_sorted_dataset

import fastlin as fl
from fastlin._data.partitioned import disk as on_disk
from fastlin.io import scan, write_svmlight
from fastlin.tables import TableEncoder
from fastlin.text import HashingVectorizer

# Labels that can be mistaken for missing values, for numbers or for each other.
AMBIGUOUS_LABELS = ["NA", "EU", "AS", "1", "+1", "01", "2", "2+", "none", "-", "?", "", "n/a", "a", "A", "eu"]


@pytest.fixture(autouse=True)
def use_small_partitions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fastlin._data.partitioned.disk.PARTITION_BYTES", 20_000)
    monkeypatch.setattr("fastlin.io.svmlight.chunks.CHUNK_BYTES", 10_000)
    monkeypatch.setattr("fastlin.io.csv.reader.CHUNK_BYTES", 2000)


def write_and_scan_svmlight(X, y):
    """Write X and y to four svmlight files of unequal size, the first without rows, and return a scan of them."""
    Path("part-0").write_text("# nothing\n")
    for file_index, row_slice in enumerate((slice(0, 3), slice(3, 700), slice(700, None)), 1):
        write_svmlight(X[row_slice], y[row_slice], f"part-{file_index}")
    return scan("part-*", cache_dir="cache")


def write_table(table, stem, extension):
    write = getattr(table, f"to_{extension}")
    write(f"{stem}.{extension}", index=False)


def write_and_scan_table(table, split_indices, extension="csv"):
    """Write `table` to combined.csv and to files split at `split_indices`, and return a scan of the latter."""
    table.to_csv("combined.csv", index=False)
    for file_index, row_indices in enumerate(np.split(np.arange(len(table)), split_indices)):
        write_table(table.iloc[row_indices], f"part-{file_index}", extension)
    return scan(f"part-*.{extension}")


@pytest.mark.parametrize("model_name", CONVEX_MODELS)
@pytest.mark.parametrize("data_type", ["dense", "unscaled", "sparse"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_fit_reaches_in_memory_optimum(model_name, data_type, n_classes):
    X, y = make_sorted_dataset(data_type, n_classes)
    sample_weight = np.arange(len(y)) % 3 if model_name in ("logistic", "hinge") else None
    model = CONVEX_MODELS[model_name]().fit(write_and_scan_svmlight(X, y), sample_weight=sample_weight)
    assert_same_optimum(model, X, y, sample_weight)


@pytest.mark.parametrize("model_name", ["logistic", "lasso", "squared-hinge", "hinge"])
@pytest.mark.parametrize("solver", ["newton-cg", "lbfgs"])
@pytest.mark.parametrize("data_type", ["dense", "unscaled"])
def test_each_solver_reaches_in_memory_optimum(model_name, solver, data_type):
    n_classes = 3 if model_name in ("logistic", "lasso") else 2
    X, y = make_sorted_dataset(data_type, n_classes)
    model = CONVEX_MODELS[model_name]().set_params(solver=solver).fit(write_and_scan_svmlight(X, y))
    assert_same_optimum(model, X, y)


def test_softmax_converges_in_few_rounds_on_correlated_features(monkeypatch):
    monkeypatch.setattr("fastlin._data.partitioned.disk.PARTITION_BYTES", 200_000)
    X = np.cumsum(np.cumsum(synthetic_data.make_dense(3000, 30)[0], axis=1), axis=1)
    y = synthetic_data.make_multiclass_labels(X, 4)
    model = fl.LogisticRegression(solver="lbfgs").fit(write_and_scan_svmlight(X, y))
    assert_same_optimum(model, X, y)
    assert model.n_rounds_ < 60


@pytest.mark.parametrize("model_name", CONVEX_MODELS)
def test_tall_sparse_fit_warm_starts_from_partition_optima(model_name):
    X, y = synthetic_data.make_sparse(4000, 20, 4, binary=True)
    model = CONVEX_MODELS[model_name]().set_params(solver="lbfgs").fit(write_and_scan_svmlight(X, y))
    assert_same_optimum(model, X, y)
    if model_name != "hinge":
        assert model.history_[0]["objective"] < 1.1 * model.objective_


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from(list(CONVEX_MODELS)), st.sampled_from([1e-3, 1, 100]), st.integers(2, 4))
def test_fit_reaches_optimum_at_any_feature_scale(seed, model_name, C, n_classes):
    rng = np.random.default_rng(seed)
    X, _ = synthetic_data.make_dense(300, 4, seed)
    y = synthetic_data.make_multiclass_labels(X, n_classes, seed)
    X = X * 10.0 ** rng.integers(-3, 6, 4) + [0, 0, 0, 1e6]
    write_svmlight(X, y, "data")
    model = CONVEX_MODELS[model_name]().set_params(C=C, fit_intercept=True).fit(scan("data"))
    assert_same_optimum(model, X, y)


@pytest.mark.parametrize("model_name", GENERATIVE_MODELS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_generative_model_matches_in_memory_fit(model_name, n_classes):
    X, y = make_sorted_dataset("dense", n_classes)
    X = np.abs(X)
    sample_weight = 1.0 + np.arange(len(y)) % 3
    model = GENERATIVE_MODELS[model_name]().fit(write_and_scan_svmlight(X, y), sample_weight=sample_weight)
    expected = GENERATIVE_MODELS[model_name]().fit(X, y, sample_weight)
    np.testing.assert_allclose(model.predict_log_proba(X), expected.predict_log_proba(X), rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(model.partial_fit(X, y).coef_, expected.partial_fit(X, y).coef_, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    "make_model",
    [fl.Perceptron, fl.Winnow, lambda **params: fl.SGDClassifier("log_loss", **params)],
    ids=["perceptron", "winnow", "sgd"],
)
def test_online_model_matches_in_memory_fit(make_model):
    X, y = make_sorted_dataset("sparse", 2)
    dataset = write_and_scan_svmlight(X, y)
    params = {"tol": None, "max_iter": 3}

    unshuffled = make_model(**params, shuffle=False, class_weight={1: 2})
    out_of_core_coef = unshuffled.fit(dataset).coef_.copy()
    np.testing.assert_allclose(out_of_core_coef, unshuffled.fit(X, y).coef_, rtol=1e-6, atol=1e-9)

    incremental = make_model().partial_fit(dataset, classes=[0, 1]).partial_fit(dataset)
    expected = make_model().partial_fit(X, y, [0, 1]).partial_fit(X, y)
    np.testing.assert_allclose(incremental.coef_, expected.coef_, atol=1e-9)

    out_of_core_accuracy = make_model(**params).fit(dataset).score(dataset)
    in_memory_accuracy = make_model(**params).fit(X, y).score(X, y)
    assert out_of_core_accuracy > in_memory_accuracy - 0.03, "shuffling must compensate for rows sorted by label"


def test_fit_is_reproducible_warm_starts_and_stops_on_separable_data():
    X, y = make_sorted_dataset("dense", 2)
    dataset = write_and_scan_svmlight(X, y)
    model = fl.LogisticRegression(warm_start=True, n_jobs=3).fit(dataset)
    assert (model.coef_ == fl.LogisticRegression(n_jobs=3).fit(dataset).coef_).all()
    assert model.fit(dataset).n_iter_ == 0
    y_separable = X[:, 0] > 0
    with pytest.warns(fl.ConvergenceWarning, match="separable"):
        unpenalized = fl.LogisticRegression(C=np.inf).fit(write_and_scan_svmlight(X, y_separable))
        assert unpenalized.score(X, y_separable) == 1


def test_index_base_is_inferred_from_all_files():
    Path("a").write_text("+1 1:1 2:1\n-1 2:3 2:1\n" * 2000)
    Path("b").write_text("-1 0:2\n")
    Path("test").write_text("1 1:1 9:1\n")
    model = fl.MultinomialNB().fit(scan(["a", "b"]))
    assert model.feature_count_.tolist() == [[2, 0, 8000], [0, 2000, 2000]]
    assert (model.predict_proba(scan("test")) == model.predict_proba([[0, 1, 0]])).all()


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_table_with_hashed_text_matches_in_memory_fit(extension):
    table = loan_table.make_loan_table(600).sort_values(["outcome", "city"]).assign(w=np.arange(600) % 4)
    # Only the last file has values in the column "late", and the class "lost".
    table["late"] = np.where(np.arange(600) > 500, table.children, np.nan)
    table.loc[table.index[-1], "outcome"] = "lost"
    for file_index, partition in enumerate((table[:0], table[:250], table[250:][table.columns[::-1]])):
        write_table(partition, f"t{file_index}", extension)
    encoder = TableEncoder(vectorizer=HashingVectorizer(n_features=16))
    dataset = scan(f"t*.{extension}", "outcome", weight="w", encoder=encoder)
    X = encoder.fit_transform(table.drop(columns=["outcome", "w"]))
    model = fl.LogisticRegression().fit(dataset)
    assert model.preprocessor_.get_feature_names_out().tolist() == encoder.get_feature_names_out().tolist()
    assert_same_optimum(model, X, table.outcome, table.w)
    fl.save(model, "model")
    np.testing.assert_allclose(fl.load("model").predict_proba(dataset), model.predict_proba(X), atol=1e-9)
    assert model.score(dataset) == pytest.approx(model.score(table, table.outcome, table.w))


def test_labels_stay_strings_when_only_some_batches_are_numeric():
    labels = ["01"] * 1000 + ["2"] * 900 + ["other"] * 100
    pd.DataFrame({"x": np.arange(2000) % 7, "label": labels}).to_csv("t.csv", index=False)
    assert fl.MultinomialNB().fit(scan("t.csv")).classes_.tolist() == ["01", "2", "other"]


def test_cache_is_reused_until_scan_is_closed(monkeypatch):
    X, y = make_sorted_dataset("dense", 2)
    with write_and_scan_svmlight(X, y) as dataset:
        assert not os.path.exists("cache")
        fl.LinearSVC(loss="hinge").fit(dataset)
        cache_paths = sorted(Path("cache").rglob("*"))
        with monkeypatch.context() as patch:
            patch.setattr("fastlin.io.scanning.cache_partitions", None)
            fl.LinearSVC(loss="hinge").fit(dataset)
        gc.collect()
        assert 3 < len(list(Path("cache").rglob("*"))) <= len(cache_paths)
        write_svmlight(X[:3, :2], [7, 7, 7], "part-1")
        assert 7 in fl.LinearSVC().fit(dataset).classes_, "a file that changed between fits must be parsed again"
    assert os.listdir("cache") == []
    fl.LinearSVC().fit(scan("part-*", cache_dir="cache"))
    gc.collect()
    assert os.listdir("cache") == []


@pytest.mark.parametrize(
    ("line", "message"),
    [("1 2:x", "finite"), ("1 2:nan", "NaN"), ("1 2:1e99", "limit"), ("1,2 1:1", "one label"), ("0.5 1:1", "whole")],
)
def test_invalid_line_reports_location_and_leaves_model_unchanged(line, message):
    dataset = write_and_scan_svmlight(*make_sorted_dataset("dense", 2))
    model = fl.MultinomialNB().fit([[1], [2]], [0, 1])
    Path("part-3").write_text(Path("part-3").read_text() + line)
    with pytest.raises(ValueError, match=f"part-3, line 201: .*{message}"):
        model.fit(dataset)
    assert os.listdir("cache") == []
    assert model.n_features_in_ == 1


@pytest.mark.parametrize("failure", ["file-modified", "file-removed", "interrupt"])
def test_failed_fit_removes_cache_and_leaves_model_unchanged(failure, monkeypatch):
    dataset = write_and_scan_svmlight(*make_sorted_dataset("dense", 2))
    original_load_partition = on_disk.DiskDataset.load_partition
    model = fl.LogisticRegression().fit(dataset)
    original_content = Path("part-2").read_bytes()
    original_coef = model.coef_

    def load_partition_with_failure(self, index):
        if self.n_rounds == 3 and index == 1:
            if failure == "interrupt":
                raise KeyboardInterrupt
            if failure == "file-modified":
                Path("part-1").write_text("1 1:1\n")
            else:
                os.remove("part-1")
        return original_load_partition(self, index)

    monkeypatch.setattr(on_disk.DiskDataset, "load_partition", load_partition_with_failure)
    if failure == "interrupt":
        expected_error = pytest.raises(KeyboardInterrupt)
    else:
        expected_error = pytest.raises(ValueError, match="part-1 changed")
    with expected_error:
        model.fit(dataset)
    assert os.listdir("cache") == []
    assert model.coef_ is original_coef
    assert Path("part-2").read_bytes() == original_content


@pytest.mark.skipif(os.name == "nt", reason="requires RLIMIT_FSIZE")
def test_fit_removes_cache_after_io_error(run_python):
    write_and_scan_svmlight(*make_sorted_dataset("dense", 2))
    script = """
        import os, resource, fastlin
        dataset = fastlin.io.scan("part-*", cache_dir="cache")
        model = fastlin.LogisticRegression()
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        try:
            model.fit(dataset)
        except OSError as error:
            print("another cache_dir" in str(error), os.listdir("cache"))
    """
    assert run_python(script) == "True []"


@pytest.mark.parametrize(
    "model",
    [
        fl.LinearSVC(probability=True),
        fl.LinearSVC(multi_class="crammer_singer"),
        fl.LogisticRegression(max_features=2),
        fl.LogisticRegression(solver="cd"),
        fl.LogisticRegressionCV(),
        fl.KernelClassifier(),
        fl.FisherDiscriminant(),
        fl.SGDClassifier(early_stopping=True),
    ],
    ids=repr,
)
def test_unsupported_model_raises_before_reading_files(model):
    Path("data").write_text("not svmlight")
    with pytest.raises(ValueError, match="only for rows in memory"):
        model.fit(scan("data"))


def test_invalid_scan_input_raises():
    Path("data").write_text("1 1:1\n1 2:-1\n")
    Path("t.csv").write_text("x,y\n")
    for invalid_call, message in (
        (lambda: scan("absent*"), "none that matches"),
        (lambda: scan("."), "pattern"),
        (lambda: scan(["data", "t.csv"]), "either all"),
        (lambda: scan("data", label="y"), "for tables"),
        (lambda: fl.LinearSVC().fit(scan("data"), [1, 2]), "y must be None"),
        (lambda: fl.LinearSVC().fit(scan("data")), "only one class"),
        (lambda: fl.LinearSVC().fit(scan("t.csv")), "no rows"),
        (lambda: fl.LinearSVC().fit(scan("data"), sample_weight=[1]), "2 rows"),
    ):
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            invalid_call()


def test_memory_mapped_array_matches_in_memory_fit():
    np.save("X.npy", fitted_models.COUNTS)
    X = np.load("X.npy", mmap_mode="r")
    probabilities = fl.LogisticRegression().fit(X, fitted_models.Y_MULTICLASS).predict_proba(X)
    expected = fitted_models.get_fitted_model("softmax").predict_proba(fitted_models.COUNTS)
    assert (probabilities == expected).all()


@pytest.mark.parametrize(
    "options", ["", "--model svm --class-weight default=2", "--model multinomial-nb", "--model sgd"]
)
def test_train_command_fits_out_of_core_above_memory_limit(run_command, options, monkeypatch):
    loan_table.make_loan_table(400).drop(columns="note").to_csv("t.csv", index=False)
    assert "cache" not in run_command(f"fastlin train t.csv --label outcome -o reference {options} --memory 2G")
    report = run_command(f"fastlin train t.csv --label outcome -o model {options} --memory 1M --cache-dir cache")
    assert re.search(r"a cache on disk, in \d+ partitions", report)
    assert os.listdir("cache") == []
    if "sgd" not in options and "nb" not in options:
        assert fl.load("model").objective_ == pytest.approx(fl.load("reference").objective_, rel=1e-4)
    assert run_command("fastlin predict model t.csv").count("\n") == 401
    monkeypatch.setattr("fastlin.cli.training_data.get_memory_limit", lambda: 1e6)
    stderr = run_command("fastlin train t.csv --label outcome -o model --cv", expected_exit_code=1)
    assert "only for rows in memory" in stderr


@settings(max_examples=150)
@given(st.lists(st.sampled_from(AMBIGUOUS_LABELS), min_size=2, max_size=4))
def test_one_label_per_file_matches_combined_file(file_labels):
    for stale_path in Path().glob("part-*"):
        stale_path.unlink()
    table = pd.DataFrame({"x": np.arange(3 * len(file_labels)), "label": np.repeat(file_labels, 3)})
    dataset = write_and_scan_table(table, np.arange(1, len(file_labels)) * 3)
    try:
        features, y = fl.io.read_table("combined.csv", "label")
        X = TableEncoder().fit_transform(features)
        expected = fl.MultinomialNB().fit(X, y)
    except ValueError:
        with pytest.raises(ValueError, match=r"alike|class|no rows"):
            fl.MultinomialNB().fit(dataset)
        return
    model = fl.MultinomialNB().fit(dataset)
    assert model.classes_.tolist() == expected.classes_.tolist()
    assert (model.feature_count_ == expected.feature_count_).all()
    assert model.score(dataset) == pytest.approx(expected.score(X, y))


def test_boolean_labels_match_across_parquet_and_csv():
    table = pd.DataFrame({"x": [0.0, 1, 2, 3], "label": [False, False, True, True]})
    assert fl.LinearSVC().fit(write_and_scan_table(table, [2], "parquet")).classes_.tolist() == [False, True]
    dataset = scan(["part-0.parquet", "combined.csv"])
    assert fl.LinearSVC(C=100).fit(dataset).score(dataset) == 1


def test_eval_command_keeps_batch_with_only_class_na(run_command):
    table = pd.DataFrame({"x": np.arange(1500), "label": np.repeat(["AS", "EU", "NA"], 500)})
    write_and_scan_table(table, [])
    run_command("fastlin train combined.csv -o model")
    assert '"rows": 1500' in run_command("fastlin eval model combined.csv --json")


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_column_types_are_inferred_from_all_rows(extension, monkeypatch):
    monkeypatch.setattr("fastlin.io.csv.reader.CHUNK_BYTES", 50_000)
    row_indices = np.arange(9000)
    table = pd.DataFrame(
        {
            "shop": [f"s{i % 4500}" for i in row_indices],  # Each category occurs only twice.
            "id": [f"u{i}" for i in row_indices],
            "city": np.where(row_indices % 2, "New York", "San Jose"),
            "note": ["ok" if i < 40 else f"word{i % 7} and number {i}" for i in row_indices],
            "label": row_indices % 3 == 0,
        }
    )
    for split_indices in [2], [30, 4000]:
        dataset = write_and_scan_table(table, split_indices, extension)
        encodings = fl.MultinomialNB().fit(dataset).preprocessor_._encodings
        assert [encoding.kind for encoding in encodings] == ["categories", "ignored", "categories", "text"]
        assert len(encodings[0].categories) == 4500


def test_extra_columns_in_later_file_warn():
    Path("a.csv").write_text("x,y\n1,0\n")
    Path("b.csv").write_text("x,z,y\n2,5,1\n")
    with pytest.warns(UserWarning, match=r"\['z'\] of .*b.csv are ignored"):
        fl.LinearSVC().fit(scan("?.csv"))


def test_zero_based_applies_to_model_without_index_base():
    Path("data").write_text("1 1:2\n0 1:-2\n")
    assert fl.LinearClassifier.from_weights([-1, 1]).score(scan("data", zero_based=True)) == 1


def test_train_command_fits_compressed_parquet_out_of_core_and_reports_unlabelled_rows(run_command):
    row_indices = np.arange(100_000)
    table = pd.DataFrame({f"x{j}": row_indices < 9 + j for j in range(5)})
    table["label"] = np.where(row_indices < 9, None, row_indices < 99)
    table.to_parquet("flags.parquet")
    report = run_command("fastlin train flags.parquet -o model --model bernoulli-nb --memory 250M")
    assert "a cache on disk" in report
    assert "Skipped 9 rows" in report
