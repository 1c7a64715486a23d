from cython cimport final


cdef enum:  # the values of `output_kind`
    OUTPUT_SCORES
    OUTPUT_LABELS
    OUTPUT_PROBABILITIES
    OUTPUT_LOG_PROBABILITIES


@final
cdef class Decision:
    cdef bint is_binary, is_softmax, is_multilabel, is_logistic
    cdef readonly bint has_link
    cdef readonly Py_ssize_t n_scores
    cdef double threshold
    cdef const double[:, ::1] sigmoid
    cdef bint is_calibrated
    cdef object classes
    cdef object label_table  # `classes`, or their indices if the dtype cannot be copied as bytes
    cdef const char* label_bytes  # the data of label_table
    cdef Py_ssize_t label_itemsize
    cdef bint supports(self, int output_kind) noexcept
    cdef Py_ssize_t get_row_nbytes(self, int output_kind) noexcept nogil
    cdef void calibrate(self, double* scores, Py_ssize_t n_rows) noexcept nogil
    cdef Py_ssize_t predict_class(self, double* scores) noexcept nogil
    cdef void write_labels(self, double* scores, Py_ssize_t n_rows, char* out) noexcept nogil
    cdef void write_probabilities(self, double* scores, Py_ssize_t n_rows, bint as_logs, double* out) noexcept nogil
    cdef void write_output(self, double* scores, Py_ssize_t n_rows, int output_kind, char* out) noexcept nogil
    cdef get_label(self, Py_ssize_t code)
    cdef allocate_row_output(self, int output_kind)
    cpdef allocate_output(self, Py_ssize_t n_rows, int output_kind)
    cpdef finalize_output(self, out, int output_kind)
