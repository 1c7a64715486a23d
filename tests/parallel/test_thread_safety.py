"""One thread trains while others read the model, copy it, train it too, or fork."""

import copy
import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import pytest

import fastlin as fl
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._estimators.online.model_state import IncrementalModelState
from fastlin._kernels.prediction.model_lock import ModelLock
from fastlin._persistence.values import Encoder
from fastlin._utils.caching import cached_property

TIMEOUT_SECONDS = 60  # only reached if a test fails
BLOCKED_SECONDS = 0.03  # the time that a call is given to show that it does not block; more never fails a test

rng = np.random.default_rng(0)
X = rng.poisson(2, (90, 4)).astype(float)
y = (X[:, 0] > X[:, 1]).astype(int)
X_wide = rng.poisson(2, (90, 6)).astype(float)
y_multiclass = X_wide[:, :3].argmax(axis=1)

ESTIMATORS = [
    fl.LogisticRegression(),
    fl.LinearSVCCV(Cs=[0.1, 1], cv=2),
    fl.SGDClassifier(tol=None, max_iter=2),
    fl.MultinomialNB(),
    fl.BernoulliNB(),
    fl.LinearDiscriminantAnalysis(),
    fl.FisherDiscriminant(),
    fl.KernelClassifier(),
]


@contextmanager
def run_until_paused(owner, method_name, function):
    """Run `function` on another thread, which pauses during the block, just after its first call of the method."""
    is_paused = threading.Event()
    may_resume = threading.Event()
    method = getattr(owner, method_name)

    def call_and_pause(*args, **kwargs):
        result = method(*args, **kwargs)
        if not is_paused.is_set():
            is_paused.set()
            assert may_resume.wait(TIMEOUT_SECONDS)
        return result

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(16) as pool:
        patch.setattr(owner, method_name, call_and_pause)
        future = pool.submit(function)
        try:
            assert is_paused.wait(TIMEOUT_SECONDS)
            yield pool
        finally:
            may_resume.set()
        future.result(TIMEOUT_SECONDS)


@contextmanager
def switch_threads_often():
    original_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(original_interval)


def assert_blocked(futures):
    assert not wait(futures, BLOCKED_SECONDS).done


def save_and_load(model, path):
    fl.save(model, path)
    return fl.load(path)


def build_readers(path):
    """Return functions of a model that read it through each code path. Each returns an array."""
    return [
        lambda model: model.decision_function(X),
        lambda model: model.decision_function(X.astype(int)),
        lambda model: model.decision_function_one(X[0]),
        lambda model: model.decision_function_one({0: 1.0, 3: 2.0}),
        lambda model: model.score(X, y),
        lambda model: model.coef_,
        lambda model: model.intercept_,
        lambda model: [weight for pairs in model.top_features(2).values() for _, weight in pairs],
        lambda model: copy.copy(model).decision_function(X),
        lambda model: pickle.loads(pickle.dumps(model)).decision_function(X),
        lambda model: save_and_load(model, path).decision_function(X),
    ]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_readers_see_previous_fit_until_fit_returns(estimator, tmp_path):
    model = copy.deepcopy(estimator).fit(X, y)
    readers = build_readers(tmp_path / "model")
    expected = [read(model) for read in readers]
    # At the pause, the fit has set some of its attributes.
    with run_until_paused(type(model), "_set_source_attributes", lambda: model.fit(X_wide, y_multiclass)):
        assert model.n_features_in_ == X.shape[1]
        for read, expected_result in zip(readers, expected, strict=True):
            np.testing.assert_array_equal(read(model), expected_result)
    serial_model = copy.deepcopy(estimator).fit(X_wide, y_multiclass)
    np.testing.assert_array_equal(model.decision_function(X_wide), serial_model.decision_function(X_wide))


@pytest.mark.parametrize(
    "estimator_class", [fl.MultinomialNB, fl.BernoulliNB, fl.ComplementNB, fl.LinearDiscriminantAnalysis]
)
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_generative_partial_fit_does_not_modify_previous_state(estimator_class, missing_fraction):
    X_missing = np.where(np.random.default_rng(0).random(X.shape) < missing_fraction, np.nan, X)
    model = estimator_class().partial_fit(X_missing[:40], y[:40])
    snapshot = copy.copy(model)
    expected = pickle.dumps(snapshot)
    model.partial_fit(X_missing[40:], y[40:])
    assert pickle.dumps(snapshot) == expected


@pytest.mark.parametrize("estimator_class", [fl.MultinomialNB, fl.LinearDiscriminantAnalysis])
def test_generative_partial_fits_are_serialised(estimator_class):
    model = estimator_class().partial_fit(X[:30], y[:30])
    with run_until_paused(
        estimator_class, "_set_source_attributes", lambda: model.partial_fit(X[30:60], y[30:60])
    ) as pool:
        second_writer = pool.submit(model.partial_fit, X[60:], y[60:])
        assert_blocked([second_writer])
    assert second_writer.result() is model
    serial_model = estimator_class()
    for start in 0, 30, 60:
        serial_model.partial_fit(X[start : start + 30], y[start : start + 30])
    np.testing.assert_array_equal(model.coef_, serial_model.coef_)


@pytest.mark.parametrize("labels", [y, y_multiclass], ids=["binary", "multiclass"])
@pytest.mark.parametrize(
    "estimator", [fl.LinearSVC(loss="hinge", solver="cd"), fl.SGDClassifier(tol=None, max_iter=2)], ids=repr
)
def test_warm_start_does_not_modify_previous_state(estimator, labels):
    model = copy.deepcopy(estimator).set_params(warm_start=True).fit(X_wide, labels)
    snapshot = model._copy_shallow()
    expected = pickle.dumps(snapshot)
    model.fit(X_wide[::-1], labels)
    assert pickle.dumps(snapshot) == expected


def test_parameter_assigned_during_fit_is_retained():
    model = fl.LogisticRegression()
    with run_until_paused(BaseLinearClassifier, "_set_source_attributes", lambda: model.fit(X, y)):
        model.threshold = 3.0
    assert model.threshold_ == 3.0


def test_feature_names_read_during_fit_are_discarded():
    model = fl.SGDClassifier(tol=None, max_iter=1).learn_one({"a": 1}, 0).learn_one({"b": 1}, 1)
    with run_until_paused(BaseLinearClassifier, "_set_source_attributes", lambda: model.fit(X, y)):
        assert model.feature_names_in_.tolist() == ["a", "b"]
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize("estimator_class", [fl.SGDClassifier, fl.Perceptron, fl.Winnow])
def test_readers_wait_for_online_update(estimator_class, tmp_path):
    serial_model = estimator_class().partial_fit(X[:40], y[:40]).partial_fit(X[40:], y[40:])
    model = estimator_class().partial_fit(X[:40], y[:40])
    model.predict(X)  # builds the compiled scorer
    readers = build_readers(tmp_path / "model")
    with run_until_paused(IncrementalModelState, "freeze_features", lambda: model.partial_fit(X[40:], y[40:])) as pool:
        futures = [pool.submit(read, model) for read in readers]
        assert_blocked(futures)
    for read, future in zip(readers, futures, strict=True):
        np.testing.assert_allclose(future.result(), read(serial_model), rtol=1e-12)
    np.testing.assert_array_equal(model.coef_, serial_model.coef_)


def test_learn_one_waits_while_coefficients_are_computed():
    """Otherwise the stored `coef_` would be stale, and the next update would take it for an edit by the user."""
    model = fl.SGDClassifier()
    serial_model = fl.SGDClassifier()
    for index in range(20):
        model.learn_one(X[index], y[index])
    with run_until_paused(IncrementalModelState, "compute_coef", lambda: model.coef_) as pool:
        assert_blocked([pool.submit(model.learn_one, X[20], y[20])])
    model.learn_one(X[21], y[21])
    np.testing.assert_array_equal(model.coef_, serial_model.partial_fit(X[:22], y[:22]).coef_)


def test_readers_do_not_wait_for_each_other():
    model = fl.SGDClassifier().partial_fit(X, y)
    with run_until_paused(IncrementalModelState, "compute_coef", lambda: model.coef_):
        assert model.score(X, y) > 0.5


def test_save_writes_snapshot_while_training_continues(tmp_path):
    model = fl.SGDClassifier().partial_fit(X[:40], y[:40])
    expected = model.decision_function(X)
    with run_until_paused(Encoder, "encode", lambda: fl.save(model, tmp_path / "model")):
        model.partial_fit(X[40:], y[40:])
    np.testing.assert_array_equal(fl.load(tmp_path / "model").decision_function(X), expected)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_copies_of_online_model_train_independently(protocol):
    model = fl.SGDClassifier().learn_one({"a": 1}, 0).learn_one({"b": 1}, 1)
    expected = model.decision_function_one({"a": 1})
    for duplicate in copy.copy(model), pickle.loads(pickle.dumps(model, protocol)):
        duplicate.learn_one({"a": 1, "c": 1}, 1)
    assert model.decision_function_one({"a": 1}) == expected
    assert model.feature_names_in_.tolist() == ["a", "b"]


@pytest.mark.parametrize("make_key", [int, str])
def test_stream_with_concurrent_readers_equals_serial_run(make_key):
    rng = np.random.default_rng(0)
    # The keys are unsorted, and new features and classes appear throughout the stream.
    samples = [
        (
            {make_key(key): rng.normal() for key in rng.permutation(8 + index // 8)[:8].tolist()},
            index % (2 + index // 150),
        )
        for index in range(400)
    ]
    probe = {make_key(0): 1.0, make_key(1): -2.0}
    serial_model = fl.SGDClassifier("log_loss", average=True)
    serial_scores = [np.ravel(serial_model.learn_one(*sample).decision_function_one(probe)) for sample in samples]
    model = fl.SGDClassifier("log_loss", average=True).learn_one(*samples[0]).learn_one(*samples[1])
    is_done = threading.Event()

    def read_scores():
        scores = []
        while not is_done.is_set():
            assert len(model.coef_) > 0 and model.top_features(1)
            scores.append(model.decision_function_one(probe))
            scores.append(model.decision_function([probe]))
            scores.append(copy.copy(model).decision_function_one(probe))
        return scores

    with switch_threads_often(), ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(read_scores) for _ in range(2)]
        try:
            for sample in samples[2:]:
                model.learn_one(*sample)
        finally:
            is_done.set()
    np.testing.assert_array_equal(model.coef_, serial_model.coef_)
    serial_keys = {tuple(scores.round(9)) for scores in serial_scores}
    assert {tuple(np.ravel(scores).round(9)) for future in futures for scores in future.result()} <= serial_keys


def test_concurrent_learn_one_calls_are_serialised():
    model = fl.SGDClassifier()

    def learn_stream(prefix):
        for index in range(300):
            model.learn_one({f"{prefix}{index // 2}": 1.0}, index % 3)

    with switch_threads_often(), ThreadPoolExecutor(3) as pool:
        list(pool.map(learn_stream, "abc"))
    assert model.t_ == 901
    assert sorted(model.feature_names_in_) == sorted(f"{prefix}{index}" for prefix in "abc" for index in range(150))
    assert model.coef_.shape == (3, 450)


def test_lock_is_handed_to_waiting_reader_before_next_update():
    lock = ModelLock()
    events = []

    def read():
        with lock.reading():
            events.append("read")

    reader = threading.Thread(target=read)
    original_interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # the reader then keeps the GIL until it blocks
    try:
        with lock.training():
            with lock.updating():
                reader.start()
            with lock.updating():
                events.append("second update")
    finally:
        sys.setswitchinterval(original_interval)
    reader.join()
    assert events == ["read", "second update"]


def test_cached_property_computes_without_lock_and_keeps_first_value():
    class Record:
        def compute(self):
            return object()

        @cached_property
        def value(self):
            return self.compute()

    record = Record()
    values = []
    with run_until_paused(Record, "compute", lambda: values.append(record.value)):
        values.append(record.value)
    assert values[0] is values[1] is record.value


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_child_works_after_fork_during_training(run_python):
    script = """
        import os, signal, threading, warnings
        import numpy as np, threadpoolctl, fastlin as fl
        from fastlin._data.matrix import DesignMatrix
        from fastlin._estimators.linear import training
        from fastlin._estimators.online.model_state import IncrementalModelState

        warnings.simplefilter("ignore", DeprecationWarning)
        X = np.random.default_rng(0).normal(size=(200, 3))
        y = X[:, 0] > X[::-1, 1]

        def fork_while_paused(owner, name, train, check, resume_before_fork=False):
            is_paused, may_resume = threading.Event(), threading.Event()
            function = getattr(owner, name)

            def pause_and_call(*args, **kwargs):
                setattr(owner, name, function)
                is_paused.set()
                may_resume.wait()
                return function(*args, **kwargs)

            setattr(owner, name, pause_and_call)
            thread = threading.Thread(target=train)
            thread.start()
            assert is_paused.wait(60)
            if resume_before_fork:
                threading.Timer(0.05, may_resume.set).start()
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(0 if check() else 1)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
            may_resume.set()
            thread.join()

        def get_blas_thread_counts():
            return [info["num_threads"] for info in threadpoolctl.threadpool_info() if info["user_api"] == "blas"]

        model = fl.LogisticRegression().fit(X, y)
        threadpoolctl.threadpool_limits(2, "blas")
        expected_counts = get_blas_thread_counts()
        fork_while_paused(
            training, "solve", lambda: model.fit(X, y),
            lambda: get_blas_thread_counts() == expected_counts and model.fit(X, y).converged_
            and get_blas_thread_counts() == expected_counts,
        )

        online = fl.SGDClassifier()
        fork_while_paused(
            vars(DesignMatrix)["squared_norms"], "_compute", lambda: fl.SGDClassifier(tol=None, max_iter=1).fit(X, y),
            lambda: online.partial_fit(X, y).t_ == 201,
        )

        # `fork` waits for an update in place, so the child has the whole batch.
        online.partial_fit(X, y)
        fork_while_paused(
            IncrementalModelState, "learn_batch", lambda: online.partial_fit(X, y),
            lambda: online.t_ == 401 and online.learn_one(X[0], y[0]).t_ == 402, resume_before_fork=True,
        )
    """
    assert run_python(script).split() == ["0", "0", "0"]
