"""Encoding of class labels as consecutive integer codes in linear time, without the sort of `np.unique`."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t

ctypedef fused label_t:
    uint8_t
    int32_t
    int64_t
    double

cdef enum:
    MAX_LABEL_RANGE = 4096  # the length of the lookup tables, which are on the stack

cdef double MAX_ABS_LABEL = 1e15  # every smaller integer is exact in float64


def encode_small_integers(const label_t[::1] y):
    """Encode the non-empty labels `y` with a lookup table.

    Returns None unless all labels are integers whose range is less than `MAX_LABEL_RANGE`. Otherwise:

    Returns
    -------
    example_indices : list of n_classes integers
        The index in `y` of one sample of each class, in ascending order of the labels.
    codes : int32 array of shape (n_samples,)
        The position of each sample's class in `example_indices`.
    """
    cdef Py_ssize_t n_samples = len(y)
    cdef Py_ssize_t i, offset
    cdef label_t min_label = y[0]
    cdef label_t max_label = y[0]
    for i in range(n_samples):
        min_label = min(min_label, y[i])
        max_label = max(max_label, y[i])
    if not (-MAX_ABS_LABEL < min_label and max_label < MAX_ABS_LABEL):
        return None
    if not <double> max_label - <double> min_label < MAX_LABEL_RANGE:
        return None

    # Both tables are indexed by `label - min_label`.
    cdef Py_ssize_t table_length = <Py_ssize_t> (max_label - min_label) + 1
    cdef int64_t[MAX_LABEL_RANGE] example_table
    cdef int32_t[MAX_LABEL_RANGE] code_table
    for offset in range(table_length):
        example_table[offset] = -1
    for i in range(n_samples):
        if label_t is double:
            if y[i] != y[i] or y[i] != <int64_t> y[i]:  # NaN, or not an integer
                return None
        example_table[<Py_ssize_t> (y[i] - min_label)] = i
    cdef list example_indices = []
    for offset in range(table_length):
        code_table[offset] = len(example_indices)
        if example_table[offset] >= 0:
            example_indices.append(example_table[offset])

    code_array = np.empty(n_samples, np.int32)
    cdef int32_t[::1] codes = code_array
    for i in range(n_samples):
        codes[i] = code_table[<Py_ssize_t> (y[i] - min_label)]
    return example_indices, code_array


def encode_objects(list y):
    """Encode the hashable labels `y` with a dict.

    Returns
    -------
    example_indices : list of n_classes integers
        The index in `y` of the first sample of each class, in the order of first occurrence.
    codes : int32 array of shape (n_samples,)
        The position of each sample's class in `example_indices`.
    """
    cdef dict code_by_label = {}
    cdef list example_indices = []
    cdef Py_ssize_t i
    code_array = np.empty(len(y), np.int32)
    cdef int32_t[::1] codes = code_array
    for i in range(len(y)):
        code = code_by_label.get(y[i])
        if code is None:
            code = len(example_indices)
            code_by_label[y[i]] = code
            example_indices.append(i)
        codes[i] = code
    return example_indices, code_array
