"""Load SciPy's BLAS and LAPACK routines.

Importing scipy.linalg takes longer than most sparse fits, which need neither. If the environment limits BLAS to one
thread, as the commands do, the import is deferred until a kernel calls a routine. Otherwise it happens at once, so that
fastlin can limit the library's threads. It also happens at once unless SciPy's header declares 32-bit integers, since
a kernel could not raise the ImportError for an unsupported build.
"""

import importlib
import importlib.util
import os

from fastlin._kernels.matrix.simd_dispatch import is_blas_serial

from cpython.exc cimport PyErr_SetInterrupt
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer


cdef extern from "Python.h":
    void Py_FatalError(const char* message)

cdef BlasRoutines routines
cdef bint is_loaded = False


cdef int load_routine(str module_name, str name, str parameter_types, void* pointer_pair) except -1:
    """Read a routine's float32 and float64 addresses from the capsules that SciPy exports for `cimport`.

    The name of a capsule is its C signature. `parameter_types` has a letter for each of its pointer parameters: "c" for
    char, "i" for int, and "f" for the floating-point type. A different signature raises ImportError.
    """
    cdef int index
    capsules = importlib.import_module("scipy.linalg." + module_name).__pyx_capi__
    for index, prefix in enumerate(("s", "d")):
        capsule = capsules[prefix + name]
        float_type = f"__pyx_t_5scipy_6linalg_{len(module_name)}{module_name}_{prefix}"  # Cython's name of the typedef
        c_types = {"c": "char *", "i": "int *", "f": f"{float_type} *"}
        expected_signature = "void (" + ", ".join([c_types[letter] for letter in parameter_types]) + ")"
        signature = PyCapsule_GetName(capsule).decode()
        if signature != expected_signature:
            raise ImportError(
                f"fastlin requires a SciPy whose {module_name} uses 32-bit integers (LP64), as SciPy's wheels do."
                f" {prefix}{name} has the signature {signature!r}, but {expected_signature!r} was expected."
            )
        (<void**> pointer_pair)[index] = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
    return 0


def load():
    """Import scipy.linalg and look up the routines."""
    global is_loaded
    load_routine("cython_blas", "gemm", "cciiiffififfi", routines.gemm)
    load_routine("cython_blas", "syrk", "cciiffiffi", routines.syrk)
    load_routine("cython_blas", "trsm", "cccciiffifi", routines.trsm)
    load_routine("cython_blas", "trsv", "cccififi", routines.trsv)
    load_routine("cython_lapack", "potrf", "cifii", routines.potrf)
    load_routine("cython_lapack", "potri", "cifii", routines.potri)
    is_loaded = True


cdef void load_without_raising() noexcept with gil:
    """Call `load` from a kernel, which cannot raise. A KeyboardInterrupt is deferred until the kernel has returned."""
    cdef bint interrupted = False
    while not is_loaded:
        try:
            load()
        except KeyboardInterrupt:
            interrupted = True
        except Exception as error:
            message = f"SciPy is not installed properly: {error!r}".encode()
            Py_FatalError(message)
    if interrupted:
        PyErr_SetInterrupt()


cdef const BlasRoutines* get_routines() noexcept nogil:
    if not is_loaded:
        load_without_raising()
    return &routines


cdef bint has_lp64_header() except -1:
    """Return whether SciPy's cython_blas.pxd declares 32-bit integers. This does not import SciPy."""
    spec = importlib.util.find_spec("scipy")
    if spec is None or spec.origin is None:
        return False
    try:
        with open(os.path.join(os.path.dirname(spec.origin), "linalg", "cython_blas.pxd"), "rb") as header:
            return b"dgemm(char *transa, char *transb, int *m," in header.read()
    except OSError:
        return False


if not (is_blas_serial() and has_lp64_header()):
    load()
