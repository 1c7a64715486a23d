from cpython.object cimport PyObject
from cython cimport final
from libc.stdint cimport int64_t

from fastlin._kernels.parsing.buffers cimport Buffer
from fastlin._kernels.parsing.term_table cimport TermTable


@final
cdef class Tokenizer:
    # The parameters
    cdef int token_type
    cdef bint lowercase
    cdef Py_ssize_t min_token_length
    cdef Py_ssize_t min_n
    cdef Py_ssize_t max_n
    cdef TermTable stop_words

    # The loaded document. Token k is text[token_offsets[k]:token_offsets[k + 1]], and ends in a space if it is a word.
    cdef Buffer text
    cdef Buffer token_offsets  # int64
    cdef Buffer workspace
    cdef Py_ssize_t n_tokens

    # The iteration over its n-grams, in token indices. An n-gram lies within one segment, which is a padded word for
    # "char_wb", and otherwise the whole document.
    cdef Py_ssize_t ngram_length
    cdef Py_ssize_t ngram_start
    cdef Py_ssize_t segment_start
    cdef Py_ssize_t segment_stop

    cpdef list prepare_documents(self, documents)
    cdef int load_document(self, PyObject* document) except -1 nogil
    cdef Py_ssize_t find_next_terms(self, int64_t* starts, int64_t* stops, Py_ssize_t max_terms) noexcept nogil
    cdef int load_ascii_words(self, const unsigned char* characters, Py_ssize_t n_characters) except -1 nogil
    cdef int load_unicode_words(self, PyObject* document) except -1 nogil
    cdef int load_characters(self, PyObject* document) except -1 nogil
    cdef int load_token_list(self, PyObject* tokens) except -1 nogil
    cdef bint is_stop_word(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef inline void append_word(self, Py_ssize_t stop) noexcept nogil
