"""SciPy's BLAS is loaded only if its signatures are those that the kernels call."""

import textwrap

import pytest

# A stand-in for scipy.linalg.cython_blas from a build with 64-bit integers. Its routine must never be called.
ILP64_MODULE = """
    import ctypes

    create_capsule = ctypes.pythonapi.PyCapsule_New
    create_capsule.restype = ctypes.py_object
    create_capsule.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p]
    SIGNATURE = b"void (char *, char *, int64_t *, int64_t *, int64_t *, float *)"
    __pyx_capi__ = {"sgemm": create_capsule(1, SIGNATURE, None)}
"""


@pytest.mark.parametrize("n_blas_threads", ["1", "2"])  # with one thread, loading is normally deferred to a kernel
def test_scipy_with_64_bit_blas_integers_raises_import_error(n_blas_threads, tmp_path, run_python):
    linalg_directory = tmp_path / "scipy" / "linalg"
    linalg_directory.mkdir(parents=True)
    (linalg_directory.parent / "__init__.py").touch()
    (linalg_directory / "cython_blas.py").write_text(textwrap.dedent(ILP64_MODULE))
    (linalg_directory / "cython_blas.pxd").write_text("cdef void dgemm(char *transa, char *transb, int64_t *m,")
    script = """
        try:
            from fastlin import LogisticRegression
        except ImportError as error:
            print(error)
    """
    message = run_python(script, OPENBLAS_NUM_THREADS=n_blas_threads, MKL_NUM_THREADS=n_blas_threads)
    assert "32-bit integers" in message
    assert "int64_t *" in message


def test_loading_is_deferred_if_blas_has_one_thread(run_python):
    script = "import sys, fastlin._kernels.matrix.blas; print('scipy' in sys.modules)"
    assert run_python(script, OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1") == "False"
