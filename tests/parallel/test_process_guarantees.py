"""Process-level guarantees of fit: progress reporting, determinism, threading, interrupts and global state."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import binary_reference
import numpy as np
import pytest
import synthetic_data
import threadpoolctl
from solver_cases import SOLVERS

import fastlin
from fastlin import ConvergenceWarning, LinearClassifier, LogisticRegression
from fastlin._data.adapters.matrices import as_training_matrix
from fastlin._parallel.blas import single_threaded_blas
from fastlin._parallel.executor import SERIAL_EXECUTOR


@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_last_history_record_matches_fitted_attributes(solver, loss):
    model = LinearClassifier(loss, solver=solver).fit(*synthetic_data.make_dense())
    expected_record = {
        "iteration": model.n_iter_,
        "solver": model.solver_,
        "objective": model.objective_,
        "gap": model.gap_,
    }
    assert model.history_[-1] == expected_record
    assert model.n_iter_ > 0


@pytest.mark.parametrize("max_iter", [0, 1, 2])
@pytest.mark.parametrize("loss", binary_reference.LOSSES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_reaching_max_iter_warns_and_gap_bounds_suboptimality(solver, loss, max_iter):
    X, y = synthetic_data.make_dense()
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}") as caught:
        model = LinearClassifier(loss, solver=solver, max_iter=max_iter, tol=1e-13).fit(X, y)
    assert caught[0].filename == __file__
    assert not model.converged_
    assert model.n_iter_ == max_iter
    assert model.objective_ == pytest.approx(binary_reference.compute_model_objective(model, X, y))
    assert model.objective_ / binary_reference.compute_optimum(X, y, loss) - 1 <= model.gap_ + 1e-13


@pytest.mark.parametrize("n_jobs", [1, 2, 3])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "make_data",
    [lambda: synthetic_data.make_dense(30_000, 40), lambda: synthetic_data.make_sparse(50_000, 200, 12)],
    ids=["dense", "sparse"],
)
def test_concurrent_fits_are_bitwise_reproducible(make_data, solver, n_jobs):
    X, y = make_data()

    def fit_and_serialize(_):
        model = LogisticRegression(C=0.02, solver=solver, n_jobs=n_jobs).fit(X, y)
        return model.coef_.tobytes(), model.intercept_.tobytes(), model.history_

    expected = fit_and_serialize(0)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fit_and_serialize, range(3))) == [expected] * 3


def test_fit_preserves_blas_thread_limits_and_global_rng():
    X, y = synthetic_data.make_dense(30_000, 40)
    original_rng_state = np.random.get_state()[1].copy()  # noqa: NPY002
    with threadpoolctl.threadpool_limits(2, "blas"):
        original_info = threadpoolctl.threadpool_info()
        LogisticRegression().fit(X, y)
        assert threadpoolctl.threadpool_info() == original_info
    assert (np.random.get_state()[1] == original_rng_state).all()  # noqa: NPY002


def test_blas_limit_holds_across_threads_and_is_restored():
    """The limit is set on one thread and restored on another, while the main thread has a limit of its own."""

    def get_blas_thread_counts():
        return {info["num_threads"] for info in threadpoolctl.threadpool_info() if info["user_api"] == "blas"}

    LogisticRegression().fit(*synthetic_data.make_dense(100, 4))  # Loads the BLAS libraries.
    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        original_counts = get_blas_thread_counts()
        first.submit(single_threaded_blas.__enter__).result()
        second.submit(single_threaded_blas.__enter__).result()
        first.submit(single_threaded_blas.__exit__).result()
        limited_counts = second.submit(get_blas_thread_counts).result()
        second.submit(single_threaded_blas.__exit__).result()
        assert limited_counts <= {1}
        assert get_blas_thread_counts() == original_counts
        with threadpoolctl.threadpool_limits(1, "blas"):
            assert get_blas_thread_counts() <= {1}


def test_kernels_release_the_gil():
    """With preemptive thread switching disabled, another thread runs only if the kernel releases the GIL."""
    matrix = as_training_matrix(np.ones((4000, 1000)), SERIAL_EXECUTOR)
    coef = np.ones(1000)
    start_lock = threading.Lock()
    worker_ran = threading.Event()

    def run_worker():
        start_lock.acquire()
        worker_ran.set()

    start_lock.acquire()
    worker = threading.Thread(target=run_worker)
    worker.start()
    original_interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    ran_during_kernel = False
    try:
        start_lock.release()
        for _ in range(300):
            matrix.compute_scores(coef, 0.0)
            if worker_ran.is_set():
                ran_during_kernel = True
                break
    finally:
        sys.setswitchinterval(original_interval)
        worker.join()
    assert ran_during_kernel


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize(("solver", "n_classes"), [("cd", 2), ("lbfgs", 2), ("cd", 6)])
def test_keyboard_interrupt_stops_fit_and_preserves_previous_fit(run_python, solver, n_classes):
    script = f"""
        import os, signal, threading, numpy as np, fastlin
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rng = np.random.default_rng(0)
        X = rng.normal(size=(50_000, 100)).cumsum(axis=1).cumsum(axis=1)
        y = rng.integers({n_classes}, size=50_000)
        model = fastlin.LinearSVC(loss="hinge").fit(X[:50], y[:50])
        previous_coef = model.coef_
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            model.set_params(solver="{solver}", C=1e4, tol=0, max_iter=10**9).fit(X, y)
        except KeyboardInterrupt:
            print(model.coef_ is previous_coef, fastlin.LogisticRegression().fit(X, y).converged_)
    """
    assert run_python(script) == "True True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threaded_fit_works_after_fork(run_python):
    script = """
        import os, numpy as np, fastlin
        X = np.random.default_rng(0).normal(size=(100_000, 30))
        y = X[:, 0] > X[::-1, 1]

        def fit_coef_bytes():
            return fastlin.LogisticRegression(n_jobs=2).fit(X, y).coef_.tobytes()

        expected = fit_coef_bytes()
        if os.fork() == 0:
            os._exit(7 if fit_coef_bytes() == expected else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(script) == "7"


def test_verbose_prints_progress_and_final_gap(capsys):
    LogisticRegression().fit(*synthetic_data.make_dense())
    assert capsys.readouterr() == ("", "")
    model = LogisticRegression(verbose=1).fit(*synthetic_data.make_dense())
    stderr = capsys.readouterr().err
    assert "100%" in stderr
    assert f"gap {model.gap_:.1e}" in stderr


def test_version_matches_package_metadata():
    from importlib.metadata import version

    assert fastlin.__version__ == version("fastlin")
