"""Commands and estimators import only the code that they use, because imports dominate their start-up time."""

import numpy as np
import pytest

import fastlin as fl
from fastlin.cli.program import run

OTHER_FAMILIES = (
    "fastlin._estimators.generative",
    "fastlin._estimators.kernel",
    "fastlin._estimators.online",
    "fastlin._estimators.selection.cross_validation",
    "fastlin._kernels.online",
)
OUT_OF_CORE_MODULES = (
    "fastlin._data.partitioned.disk",
    "fastlin._estimators.out_of_core_fitting",
    "fastlin._estimators.out_of_core_scoring",
    "fastlin.io.scanning",
)
SOLVER_MODULES = ("fastlin._optimize.selection", "fastlin._optimize.primal", "fastlin._optimize.dual.driver")
NEVER_IMPORTED = (*OTHER_FAMILIES, *OUT_OF_CORE_MODULES, "fastlin.plot", "fastlin.export", "sklearn", "matplotlib")
NOT_IMPORTED_TO_PREDICT = (*NEVER_IMPORTED, *SOLVER_MODULES, "scipy", "numpy.random", "numpy.typing", "threadpoolctl")


@pytest.fixture(autouse=True)
def write_data_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = np.random.default_rng(0).normal(size=(40, 2))
    y = (X.sum(axis=1) > 0).astype(int)
    fl.io.write_svmlight(X, y, "data.svm")
    np.savetxt("data.csv", np.column_stack([X, y]), fmt="%g", delimiter=",", header="a,b,label", comments="")


@pytest.fixture
def find_imported(run_python):
    """Return a function that runs a statement in a new interpreter, and returns the imported `module_names`."""

    def find_imported_modules(statement, module_names):
        script = f"""
            import sys
            import fastlin
            from fastlin.cli.program import run
            {statement}
            print(*sys.modules)
        """
        # The commands set these variables, without which the kernels import SciPy's BLAS at once.
        output = run_python(script, OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
        imported_names = output.splitlines()[-1].split()
        return sorted(set(module_names) & set(imported_names))

    return find_imported_modules


@pytest.mark.parametrize("command", ["predict", "eval"])
def test_applying_a_linear_model_imports_no_solver_or_other_family(command, find_imported):
    assert run("fastlin", ["train", "data.svm", "-o", "model"]) == 0
    statement = f"assert run('fastlin', [{command!r}, 'model', 'data.svm']) == 0"
    assert find_imported(statement, NOT_IMPORTED_TO_PREDICT) == []


def test_predicting_a_csv_file_imports_no_solver_or_other_family(find_imported):
    pytest.importorskip("pyarrow")
    assert run("fastlin", ["train", "data.csv", "-o", "model"]) == 0
    statement = "assert run('fastlin', ['predict', 'model', 'data.csv']) == 0"
    assert find_imported(statement, (*NEVER_IMPORTED, *SOLVER_MODULES)) == []


def test_train_imports_no_other_family(find_imported):
    statement = "assert run('fastlin', ['train', 'data.svm', '-o', 'model']) == 0"
    assert find_imported(statement, NEVER_IMPORTED) == []


@pytest.mark.parametrize(
    "statement",
    ["assert run('fastlin-train', ['data.svm', 'model']) == 0", "fastlin.LogisticRegression().fit([[0], [1]], [0, 1])"],
    ids=["fastlin-train", "fit"],
)
def test_numeric_fit_imports_no_text_table_or_persistence_code(statement, find_imported):
    unused_modules = ("fastlin.text", "fastlin.tables", "fastlin._persistence")
    assert find_imported(statement, (*NEVER_IMPORTED, *unused_modules)) == []
