"""Conversion between svmlight text and CSR rows.

A line is `LABEL[,LABEL...] [qid:ID] INDEX:VALUE ... [# comment]`. The labels may be absent, and a `qid` is ignored.

This module must not import NumPy, because `fastlin-predict` uses it.
"""

from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cython cimport final
from libc.math cimport INFINITY, NAN, exp, fabs
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy

from fastlin._kernels.parsing.decimals cimport (
    MAX_EXACT_DIGITS,
    MAX_FLOAT_BYTES,
    READ_PADDING,
    parse_digits,
    parse_float,
    write_float,
    write_integer,
)

cdef enum:
    MAX_FEATURE_INDEX = 2147483646  # so that the number of features fits in an int32
    MAX_INDEX_BYTES = 22  # a space, the digits of a uint64 and a colon
    COUNTING_BLOCK_BYTES = 240  # a multiple of the SIMD width for which a uint8 counter cannot overflow
    MIN_SIGMOID_SCORE = -700  # prevents the overflow of exp(-score)
    NAN_SCORE_CODE = -1

cdef enum:  # the values of `Chunk.error_code`, for which fastlin.io has the messages
    PARSE_OK = 0
    INVALID_LABEL = 1
    INVALID_PAIR = 2
    INVALID_VALUE = 3
    INDEX_TOO_LARGE = 4

cdef struct DelimiterCounts:
    Py_ssize_t n_colons
    Py_ssize_t n_line_ends
    Py_ssize_t n_commas

TEXT_TERMINATOR = b"\n" + bytes(READ_PADDING)  # a sentinel and padding, which spare the parser all bounds checks


cdef inline bint is_line_end(char byte) noexcept nogil:
    return byte == c"\n" or byte == c"\r"


cdef inline bint is_blank(char byte) noexcept nogil:
    return byte == c" " or byte == c"\t"


cdef inline bint is_token_end(char byte) noexcept nogil:
    return is_blank(byte) or is_line_end(byte) or byte == c"#"


cdef inline bint is_query_id(const char* token) noexcept nogil:
    return memcmp(token, b"qid:", 4) == 0


cdef inline const char* skip_blanks(const char* cursor) noexcept nogil:
    while is_blank(cursor[0]):
        cursor += 1
    return cursor


cdef inline DelimiterCounts count_delimiters(const char* text, Py_ssize_t n_bytes) noexcept nogil:
    """The counts are upper bounds on the sizes of the outputs. They are summed in uint8, which vectorises well."""
    cdef DelimiterCounts counts = DelimiterCounts(0, 0, 0)
    cdef Py_ssize_t block_start = 0
    cdef Py_ssize_t i
    cdef uint8_t n_colons, n_line_ends, n_commas
    while block_start < n_bytes:
        n_colons = n_line_ends = n_commas = 0
        for i in range(block_start, min(block_start + COUNTING_BLOCK_BYTES, n_bytes)):
            n_colons += text[i] == c":"
            n_line_ends += (text[i] == c"\n") | (text[i] == c"\r")
            n_commas += text[i] == c","
        counts.n_colons += n_colons
        counts.n_line_ends += n_line_ends
        counts.n_commas += n_commas
        block_start += COUNTING_BLOCK_BYTES
    return counts


cdef inline void convert_to_probabilities(double* scores, Py_ssize_t n_classes) noexcept nogil:
    """Replace `scores` by LIBLINEAR's probabilities: sigmoids that are normalised to a sum of 1."""
    cdef double total = 0
    cdef Py_ssize_t class_index
    for class_index in range(n_classes):
        if class_index == 1 and n_classes == 2:
            scores[1] = 1 - scores[0]
        else:
            scores[class_index] = 1 / (1 + exp(-max(scores[class_index], <double> MIN_SIGMOID_SCORE)))
        total += scores[class_index]
    for class_index in range(n_classes):
        scores[class_index] /= total


@final
cdef class UninitializedArray:
    """A replacement for `np.empty(capacity + 1)`, with items of `item_size` bytes and a `struct` format character."""

    cdef bytearray memory
    cdef char* data
    cdef Py_ssize_t item_size
    cdef str item_format

    def __init__(self, Py_ssize_t capacity, Py_ssize_t item_size, str item_format):
        self.memory = PyByteArray_FromStringAndSize(NULL, (capacity + 1) * item_size)
        self.data = self.memory
        self.item_size = item_size
        self.item_format = item_format

    cdef get_view(self, Py_ssize_t n_items):
        """Return a memoryview of the first `n_items` items."""
        return memoryview(self.memory)[:n_items * self.item_size].cast(self.item_format)


@final
cdef class Chunk:
    """Complete lines of svmlight text, and the CSR rows that the constructor parses from them.

    Parameters
    ----------
    text : bytes or bytearray
        The lines, followed by `TEXT_TERMINATOR`.

    Attributes
    ----------
    n_rows, nnz : int
    n_lines : int
        The number of line ends, which includes those of blank lines and comments.
    error_code : int
        0, or the reason why parsing stopped. The other attributes then describe only the text before the error.
    error_offset : int
        The offset in `text` of the invalid token.
    min_index, max_index : int
        The range of `indices`. `max_index` is -1 if there are none.
    is_sorted : bool
        Whether the indices of every row are strictly increasing.
    is_multilabel : bool
        Whether any row has more than one label.
    has_nan : bool
        Whether `values` contains NaN.
    """

    cdef readonly object text
    cdef readonly Py_ssize_t n_rows, nnz, n_lines, error_code, error_offset
    cdef readonly int64_t min_index, max_index
    cdef readonly bint is_sorted, is_multilabel, has_nan
    cdef Py_ssize_t n_label_values
    cdef UninitializedArray value_array, index_array, indptr_array, text_offset_array
    cdef UninitializedArray label_array, label_value_array, label_indptr_array

    def __init__(self, text):
        cdef const unsigned char[::1] text_view = text
        cdef Py_ssize_t n_bytes = len(text_view) - READ_PADDING
        cdef DelimiterCounts counts
        assert n_bytes > 0 and text_view[n_bytes - 1] == c"\n"
        self.text = text
        with nogil:
            counts = count_delimiters(<const char*> &text_view[0], n_bytes)
        cdef Py_ssize_t max_rows = counts.n_line_ends
        self.value_array = UninitializedArray(counts.n_colons, sizeof(double), "d")
        self.index_array = UninitializedArray(counts.n_colons, sizeof(int32_t), "i")
        self.indptr_array = UninitializedArray(max_rows, sizeof(int64_t), "q")
        self.text_offset_array = UninitializedArray(max_rows, sizeof(int64_t), "q")
        self.label_array = UninitializedArray(max_rows, sizeof(double), "d")
        self.label_value_array = UninitializedArray(max_rows + counts.n_commas, sizeof(double), "d")
        self.label_indptr_array = UninitializedArray(max_rows, sizeof(int64_t), "q")
        with nogil:
            self.parse_lines(<const char*> &text_view[0], n_bytes)

    cdef void parse_lines(self, const char* text, Py_ssize_t n_bytes) noexcept nogil:
        cdef const char* cursor = text
        cdef const char* sentinel = text + n_bytes - 1  # the LF of TEXT_TERMINATOR
        cdef int64_t* indptr = <int64_t*> self.indptr_array.data
        cdef int64_t* label_indptr = <int64_t*> self.label_indptr_array.data
        cdef int64_t* text_offsets = <int64_t*> self.text_offset_array.data
        self.min_index = MAX_FEATURE_INDEX
        self.max_index = -1
        self.is_sorted = True
        indptr[0] = 0
        label_indptr[0] = 0
        while cursor < sentinel:
            cursor = skip_blanks(cursor)
            if not is_token_end(cursor[0]):  # the line is neither blank nor only a comment
                text_offsets[self.n_rows] = cursor - text
                cursor = self.parse_labels(cursor)
                if self.error_code == PARSE_OK:
                    cursor = self.parse_features(cursor)
                if self.error_code != PARSE_OK:
                    self.error_offset = cursor - text
                    return
                self.n_rows += 1
                indptr[self.n_rows] = self.nnz
                label_indptr[self.n_rows] = self.n_label_values
            while not is_line_end(cursor[0]):  # skips a comment
                cursor += 1
            if cursor < sentinel:
                self.n_lines += 1
            cursor += 2 if cursor[0] == c"\r" and cursor[1] == c"\n" else 1

    cdef inline const char* parse_labels(self, const char* token) noexcept nogil:
        """Parse a row's comma-separated labels, and return a pointer past them. After an error, return `token`."""
        cdef double* label_values = <double*> self.label_value_array.data
        cdef double* first_label = <double*> self.label_array.data + self.n_rows
        cdef const char* cursor = parse_float(token, first_label)
        if (cursor != NULL and cursor[0] == c":") or is_query_id(token):  # the row has no label
            first_label[0] = NAN
            return token
        label_values[self.n_label_values] = first_label[0]
        while cursor != NULL and fabs(label_values[self.n_label_values]) < INFINITY:
            self.n_label_values += 1
            if is_token_end(cursor[0]):
                return cursor
            if cursor[0] != c",":
                break
            self.is_multilabel = True
            cursor = parse_float(cursor + 1, label_values + self.n_label_values)
        self.error_code = INVALID_LABEL
        return token

    cdef inline const char* parse_features(self, const char* cursor) noexcept nogil:
        """Parse a row's INDEX:VALUE pairs. Return a pointer to the comment, the line end or the invalid token."""
        # The loop works on local copies of the attributes, which the compiler can keep in registers.
        cdef double* values = <double*> self.value_array.data
        cdef int32_t* indices = <int32_t*> self.index_array.data
        cdef int64_t nnz = self.nnz
        cdef int64_t min_index = self.min_index
        cdef int64_t max_index = self.max_index
        cdef bint is_row_sorted = True
        cdef int64_t previous_index = -1
        cdef const char* token
        cdef uint64_t index
        while True:
            token = cursor + (cursor[0] == c" ")  # the fast path assumes at most one space between pairs
            index = 0
            cursor = parse_digits(token, &index)
            if cursor[0] != c":" or cursor == token:  # all uncommon cases are behind this one test
                if cursor == token and is_blank(cursor[0]):
                    cursor = skip_blanks(cursor)
                    continue
                if cursor == token and is_query_id(cursor):
                    while not is_token_end(cursor[0]):
                        cursor += 1
                    continue
                if cursor != token or not is_token_end(cursor[0]):
                    self.error_code = INVALID_PAIR
                break
            if index > MAX_FEATURE_INDEX or cursor - token > MAX_EXACT_DIGITS:
                self.error_code = INDEX_TOO_LARGE
                break

            cursor = parse_float(cursor + 1, values + nnz)
            if cursor == NULL or not is_token_end(cursor[0]):
                self.error_code = INVALID_VALUE
                break
            if not fabs(values[nnz]) < INFINITY:
                if values[nnz] == values[nnz]:  # infinity is invalid, but NaN is a missing value
                    self.error_code = INVALID_VALUE
                    break
                self.has_nan = True

            indices[nnz] = index
            nnz += 1
            is_row_sorted &= <int64_t> index > previous_index
            previous_index = index
            min_index = min(min_index, previous_index)
            max_index = max(max_index, previous_index)
        self.nnz = nnz
        self.min_index = min_index
        self.max_index = max_index
        self.is_sorted = self.is_sorted and is_row_sorted
        return token

    @property
    def values(self):
        """The CSR values: float64, of shape (nnz,)."""
        return self.value_array.get_view(self.nnz)

    @property
    def indices(self):
        """The feature indices as they are written, without subtracting an index base: int32, of shape (nnz,)."""
        return self.index_array.get_view(self.nnz)

    @property
    def indptr(self):
        """The CSR row pointers: int64, of shape (n_rows + 1,)."""
        return self.indptr_array.get_view(self.n_rows + 1)

    @property
    def labels(self):
        """The first label of each row, or NaN if it has none: float64, of shape (n_rows,)."""
        return self.label_array.get_view(self.n_rows)

    @property
    def text_offsets(self):
        """The offset in `text` of each row's first token: int64, of shape (n_rows,)."""
        return self.text_offset_array.get_view(self.n_rows)

    @property
    def label_values(self):
        """All labels, as float64. Those of row i are `label_values[label_indptr[i]:label_indptr[i + 1]]`."""
        return self.label_value_array.get_view(self.n_label_values)

    @property
    def label_indptr(self):
        """The row pointers into `label_values`: int64, of shape (n_rows + 1,)."""
        return self.label_indptr_array.get_view(self.n_rows + 1)

    def predict_liblinear(
        self,
        const double[::1] weights,
        Py_ssize_t n_scores,
        double bias,
        const double[::1] classes,
        bint with_probabilities,
    ):
        """Apply a LIBLINEAR model to the rows. Indices are one-based, and those that the model lacks are ignored.

        Parameters
        ----------
        weights : float64 buffer
            A row-major matrix with `n_scores` columns, a row for each feature, and one more row if there is a bias.
        n_scores : int
        bias : float
            The value of the constant feature, or a negative number if there is none.
        classes : float64 buffer of shape (n_classes,)
            The labels, in the order of the model file.
        with_probabilities : bool

        Returns
        -------
        codes : int32 memoryview of shape (n_rows,)
            The index in `classes` of each prediction, or -1 if the row's score is NaN.
        probabilities : float64 memoryview of shape (n_rows * n_classes,)
            Empty unless `with_probabilities`.
        n_correct : int
            The number of rows whose label is predicted.
        """
        cdef Py_ssize_t n_classes = len(classes)
        cdef bint has_bias = bias >= 0
        cdef Py_ssize_t n_features = len(weights) // n_scores - (1 if has_bias else 0)
        assert 0 < n_scores <= n_classes and (n_scores == n_classes or n_classes == 2) and n_features >= 0

        # Without probabilities, the stride is 0, so all rows use the same memory for their scores.
        cdef Py_ssize_t score_stride = n_classes if with_probabilities else 0
        cdef Py_ssize_t n_probabilities = self.n_rows * score_stride
        cdef UninitializedArray score_array = UninitializedArray(max(n_probabilities, n_classes), sizeof(double), "d")
        cdef UninitializedArray code_array = UninitializedArray(self.n_rows, sizeof(int32_t), "i")
        cdef int32_t* codes = <int32_t*> code_array.data
        cdef const int64_t* indptr = <int64_t*> self.indptr_array.data
        cdef const int32_t* indices = <int32_t*> self.index_array.data
        cdef const double* values = <double*> self.value_array.data
        cdef const double* y_true = <double*> self.label_array.data
        cdef Py_ssize_t n_correct = 0
        cdef Py_ssize_t row, k, score_index, predicted_class
        cdef double* scores
        cdef double score
        with nogil:
            for row in range(self.n_rows):
                scores = <double*> score_array.data + row * score_stride
                predicted_class = 0
                for score_index in range(n_scores):
                    score = 0
                    for k in range(indptr[row], indptr[row + 1]):
                        if 0 < indices[k] <= n_features:
                            score += values[k] * weights[(indices[k] - 1) * n_scores + score_index]
                    if has_bias:
                        score += bias * weights[n_features * n_scores + score_index]
                    scores[score_index] = score
                    if score > scores[predicted_class]:
                        predicted_class = score_index
                if n_classes == 2:
                    predicted_class = 0 if scores[0] > 0 else 1
                codes[row] = predicted_class if scores[0] == scores[0] else NAN_SCORE_CODE
                n_correct += classes[predicted_class] == y_true[row]
                if with_probabilities:
                    convert_to_probabilities(scores, n_classes)
        return code_array.get_view(self.n_rows), score_array.get_view(n_probabilities), n_correct


def format_rows(
    const double[::1] values, const int64_t[::1] indices, const int64_t[::1] indptr, list labels, Py_ssize_t index_base
):
    """Format CSR rows as lines of svmlight text, and return them as bytes.

    Parameters
    ----------
    values, indices, indptr : arrays
        The rows, which the caller must have validated.
    labels : list of n_rows bytes
        The start of each line. It must not contain LF.
    index_base : int
        Is added to each index.
    """
    cdef Py_ssize_t n_rows = len(labels)
    assert len(indptr) == n_rows + 1
    cdef bytes joined_labels = b"\n".join(labels) + b"\n"  # unlike the list, this can be read without the GIL
    cdef const char* label = joined_labels
    cdef Py_ssize_t max_bytes = len(joined_labels) + (MAX_INDEX_BYTES + MAX_FLOAT_BYTES) * len(values) + 1
    cdef bytes text = PyBytes_FromStringAndSize(NULL, max_bytes)
    cdef char* out = PyBytes_AS_STRING(text)
    cdef Py_ssize_t row, k, label_length
    with nogil:
        for row in range(n_rows):
            label_length = 0
            while label[label_length] != c"\n":
                label_length += 1
            memcpy(out, label, label_length)
            out += label_length
            label += label_length + 1
            for k in range(indptr[row], indptr[row + 1]):
                out[0] = c" "
                out = write_integer(indices[k] + index_base, out + 1)
                out[0] = c":"
                out = write_float(values[k], 0, out + 1)
            out[0] = c"\n"
            out += 1
    return text[:out - PyBytes_AS_STRING(text)]
