"""Splitting of documents into n-grams, with Python's definitions of word characters, whitespace and lower case.

The tokens of a document are first written to one UTF-8 buffer, with a space after each word. Every n-gram is then a
slice of that buffer, so no string is built for it.
"""

from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_FindChar
from cython cimport final
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memcpy

from fastlin._kernels.parsing.buffers cimport BUFFER_PADDING, free_buffer, reserve_buffer
from fastlin._kernels.parsing.term_table cimport EMPTY_TAG, Key, TermTable, find_slot, init_key


cdef extern from "Python.h" nogil:  # these macros only read, so they need no GIL while the caller holds the objects
    Py_ssize_t PyUnicode_GET_LENGTH(PyObject*)
    int PyUnicode_KIND(PyObject*)
    void* PyUnicode_DATA(PyObject*)
    bint PyUnicode_IS_ASCII(PyObject*)
    uint32_t PyUnicode_READ(int, void*, Py_ssize_t)
    uint32_t Py_UNICODE_TOLOWER(uint32_t)
    bint Py_UNICODE_ISALNUM(uint32_t)
    bint Py_UNICODE_ISSPACE(uint32_t)
    bint PyList_CheckExact(PyObject*)
    Py_ssize_t PyList_GET_SIZE(PyObject*)
    PyObject* PyList_GET_ITEM(PyObject*, Py_ssize_t)
    enum: PyUnicode_1BYTE_KIND

cdef enum:  # the token types; the two whose tokens are words come first
    WORDS  # matches of \w+
    NON_SPACE_WORDS  # matches of \S+
    CHARACTERS
    PADDED_CHARACTERS  # the characters of each match of \S+, with a space on both sides

cdef enum:
    N_TABULATED_CODE_POINTS = 0x800  # those that have at most two bytes in UTF-8
    MAX_UTF8_BYTES = 4
    SPACE = 0x20
    ASCII_CASE_OFFSET = 0x20  # "a" - "A"
    # The only two characters for which `str.lower` differs from the mapping of one character to one character
    CAPITAL_I_WITH_DOT = 0x130  # becomes two characters
    CAPITAL_SIGMA = 0x3a3  # has a different lower case at the end of a word

TOKEN_TYPES = {"word": WORDS, "non_space": NON_SPACE_WORDS, "char": CHARACTERS, "char_wb": PADDED_CHARACTERS}

cdef uint32_t[N_TABULATED_CODE_POINTS] LOWERCASE_TABLE
cdef uint8_t[2][N_TABULATED_CODE_POINTS] IS_WORD_CHARACTER  # indexed by WORDS or NON_SPACE_WORDS, then by code point


cdef void fill_character_tables() noexcept:
    cdef uint32_t character
    for character in range(N_TABULATED_CODE_POINTS):
        LOWERCASE_TABLE[character] = Py_UNICODE_TOLOWER(character)
        IS_WORD_CHARACTER[WORDS][character] = Py_UNICODE_ISALNUM(character) or character == <uint32_t> c"_"
        IS_WORD_CHARACTER[NON_SPACE_WORDS][character] = not Py_UNICODE_ISSPACE(character)


fill_character_tables()


cdef inline bint is_word_type(int token_type) noexcept nogil:
    return token_type < CHARACTERS


cdef inline bint is_word_character(uint32_t character, int token_type) noexcept nogil:
    if character < N_TABULATED_CODE_POINTS:
        return IS_WORD_CHARACTER[token_type][character]
    return Py_UNICODE_ISALNUM(character) if token_type == WORDS else not Py_UNICODE_ISSPACE(character)


cdef inline uint32_t read_character(int unicode_kind, void* data, Py_ssize_t index, bint lowercase) noexcept nogil:
    cdef uint32_t character = PyUnicode_READ(unicode_kind, data, index)
    if not lowercase:
        return character
    return LOWERCASE_TABLE[character] if character < N_TABULATED_CODE_POINTS else Py_UNICODE_TOLOWER(character)


cdef inline Py_ssize_t write_utf8(uint32_t character, char* text, Py_ssize_t offset) noexcept nogil:
    """Encode `character` at `text[offset]`, and return the offset after it."""
    cdef int i, n_continuation_bytes
    if character < 0x80:
        text[offset] = character
        return offset + 1
    if character < 0x800:
        n_continuation_bytes = 1
    elif character < 0x10000:
        n_continuation_bytes = 2
    else:
        n_continuation_bytes = 3
    # The first byte starts with 110, 1110 or 11110. Each continuation byte is 10 followed by six bits of the character.
    text[offset] = ((0xff80 >> n_continuation_bytes) & 0xff) | (character >> (6 * n_continuation_bytes))
    for i in range(1, n_continuation_bytes + 1):
        text[offset + i] = 0x80 | ((character >> (6 * (n_continuation_bytes - i))) & 0x3f)
    return offset + n_continuation_bytes + 1


cdef bint has_special_lowercase(document) except -1:
    cdef Py_ssize_t length = PyUnicode_GET_LENGTH(<PyObject*> document)
    if PyUnicode_KIND(<PyObject*> document) == PyUnicode_1BYTE_KIND:
        return False
    return (
        PyUnicode_FindChar(document, CAPITAL_I_WITH_DOT, 0, length, 1) >= 0
        or PyUnicode_FindChar(document, CAPITAL_SIGMA, 0, length, 1) >= 0
    )


@final
cdef class Tokenizer:
    r"""Splits documents into n-grams of words or characters. It is not thread-safe.

    A document is a string or, if the tokens are words, a list of tokens, which is neither lowercased nor filtered by
    length.

    Parameters
    ----------
    token_type : {"word", "non_space", "char", "char_wb"}
        Matches of `\w+`, matches of `\S+`, or characters as for scikit-learn's analyzers of the same names.
    lowercase : bool
    min_token_length : int
        Words with fewer characters are dropped.
    min_n, max_n : int
        The range of the number of tokens in an n-gram.
    stop_words : TermTable or None
        Words that are dropped before n-grams are formed.
    """

    def __init__(
        self,
        str token_type,
        bint lowercase,
        Py_ssize_t min_token_length,
        Py_ssize_t min_n,
        Py_ssize_t max_n,
        TermTable stop_words,
    ):
        assert 1 <= min_n <= max_n and min_token_length >= 1
        self.token_type = TOKEN_TYPES[token_type]
        self.lowercase = lowercase
        self.min_token_length = min_token_length
        self.min_n = min_n
        self.max_n = max_n
        self.stop_words = stop_words

    def __dealloc__(self):
        free_buffer(&self.text)
        free_buffer(&self.token_offsets)
        free_buffer(&self.workspace)

    def extract_terms(self, document):
        """Return the n-grams of one document, which is a string or a list of tokens, as a list of strings."""
        cdef list prepared_documents = self.prepare_documents([document])
        cdef list terms = []
        cdef int64_t start, stop
        self.load_document(<PyObject*> prepared_documents[0])
        while self.find_next_terms(&start, &stop, 1):
            terms.append(self.text.data[start:stop].decode("utf-8", "surrogatepass"))
        return terms

    cpdef list prepare_documents(self, documents):
        """Validate an iterable of documents, and return them as a list of arguments for `load_document`.

        Lists of tokens are copied, so that no other thread can modify them while they are read without the GIL.
        """
        cdef list prepared_documents = []
        for document in documents:
            if type(document) is list and is_word_type(self.token_type):
                document = list(document)
                for token in <list> document:
                    if not isinstance(token, str):
                        raise TypeError(f"A tokenizer or analyzer must return strings, not {token!r:.80}.")
            elif not isinstance(document, str):
                raise TypeError(f"A preprocessor must return a string, not {document!r:.80}.")
            elif self.lowercase and has_special_lowercase(document):
                document = str.lower(document)
            prepared_documents.append(document)
        return prepared_documents

    cdef int load_document(self, PyObject* document) except -1 nogil:
        """Tokenise a document from `prepare_documents`, and restart the iteration of `find_next_terms`."""
        self.n_tokens = 0
        self.ngram_length = self.min_n
        self.ngram_start = 0
        self.segment_start = 0
        self.segment_stop = 0
        if PyList_CheckExact(document):
            return self.load_token_list(document)

        # At most one space is added for each character, and a few at the ends of the document.
        cdef Py_ssize_t n_characters = PyUnicode_GET_LENGTH(document)
        cdef bint is_ascii = PyUnicode_IS_ASCII(document)
        cdef Py_ssize_t max_character_bytes = 1 if is_ascii else MAX_UTF8_BYTES
        cdef Py_ssize_t max_offsets = n_characters + 4
        if self.token_type == PADDED_CHARACTERS:
            max_offsets *= 2
        reserve_buffer(&self.text, n_characters * (max_character_bytes + 1) + 4)
        cdef int64_t* token_offsets = <int64_t*> reserve_buffer(&self.token_offsets, max_offsets * sizeof(int64_t))
        token_offsets[0] = 0
        if not is_word_type(self.token_type):
            return self.load_characters(document)
        if is_ascii:
            return self.load_ascii_words(<const uint8_t*> PyUnicode_DATA(document), n_characters)
        return self.load_unicode_words(document)

    cdef bint is_stop_word(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Return whether `text[start:stop]` is in `stop_words`, which must not be None."""
        cdef Key key
        init_key(self.text.data + start, stop - start, &key)
        return find_slot(&self.stop_words.hash_table, &key).tag != EMPTY_TAG

    cdef inline void append_word(self, Py_ssize_t stop) noexcept nogil:
        """Make the text between the last token and the offset `stop` a token, unless it is a stop word."""
        cdef int64_t* token_offsets = <int64_t*> self.token_offsets.data
        if self.stop_words is None or not self.is_stop_word(token_offsets[self.n_tokens], stop):
            self.text.data[stop] = SPACE
            self.n_tokens += 1
            token_offsets[self.n_tokens] = stop + 1

    cdef int load_ascii_words(self, const unsigned char* characters, Py_ssize_t n_characters) except -1 nogil:
        """The fast path for words. Word boundaries are unpredictable, so its loops do not branch on them."""
        cdef Py_ssize_t max_boundaries = n_characters + 2
        cdef int64_t* boundaries = <int64_t*> reserve_buffer(
            &self.workspace, max_boundaries * sizeof(int64_t) + n_characters + BUFFER_PADDING
        )
        cdef uint8_t* lowercased = <uint8_t*> (boundaries + max_boundaries)
        cdef int64_t* token_offsets = <int64_t*> self.token_offsets.data
        cdef char* text = self.text.data
        cdef const uint8_t* word_character_table = IS_WORD_CHARACTER[self.token_type]
        cdef Py_ssize_t min_token_length = self.min_token_length
        cdef bint has_stop_words = self.stop_words is not None
        cdef uint8_t case_offset = ASCII_CASE_OFFSET if self.lowercase else 0
        cdef Py_ssize_t i

        for i in range(n_characters):
            # The unsigned subtraction wraps around, so one comparison tests for the range "A" to "Z".
            lowercased[i] = characters[i] + (case_offset if <uint8_t> (characters[i] - c"A") < 26 else 0)

        # Every index is stored, but is retained only if a word starts or ends there.
        cdef Py_ssize_t n_boundaries = 0
        cdef uint8_t was_in_word = 0
        cdef uint8_t is_in_word
        for i in range(n_characters):
            is_in_word = word_character_table[characters[i]]
            boundaries[n_boundaries] = i
            n_boundaries += is_in_word ^ was_in_word
            was_in_word = is_in_word
        boundaries[n_boundaries] = n_characters

        # Every word is copied, but one that is dropped is overwritten by the next.
        cdef Py_ssize_t offset = 0
        cdef Py_ssize_t n_tokens = 0
        cdef Py_ssize_t word_start, word_length
        cdef bint is_long_enough
        for i in range((n_boundaries + 1) // 2):
            word_start = boundaries[2 * i]
            word_length = boundaries[2 * i + 1] - word_start
            if word_length <= BUFFER_PADDING:
                memcpy(text + offset, lowercased + word_start, BUFFER_PADDING)  # a constant size is one SIMD move
            else:
                memcpy(text + offset, lowercased + word_start, word_length)
            if has_stop_words and self.is_stop_word(offset, offset + word_length):
                continue
            text[offset + word_length] = SPACE
            token_offsets[n_tokens + 1] = offset + word_length + 1
            is_long_enough = word_length >= min_token_length
            offset += (word_length + 1) * is_long_enough
            n_tokens += is_long_enough
        self.n_tokens = n_tokens
        return 0

    cdef int load_unicode_words(self, PyObject* document) except -1 nogil:
        cdef const int64_t* token_offsets = <const int64_t*> self.token_offsets.data
        cdef char* text = self.text.data
        cdef void* data = PyUnicode_DATA(document)
        cdef int unicode_kind = PyUnicode_KIND(document)
        cdef Py_ssize_t n_characters = PyUnicode_GET_LENGTH(document)
        cdef int token_type = self.token_type
        cdef bint lowercase = self.lowercase
        cdef Py_ssize_t offset = 0
        cdef Py_ssize_t word_length = 0
        cdef Py_ssize_t i
        cdef uint32_t character
        for i in range(n_characters + 1):  # an additional space ends the last word
            character = read_character(unicode_kind, data, i, lowercase) if i < n_characters else SPACE
            if is_word_character(character, token_type):
                offset = write_utf8(character, text, offset)
                word_length += 1
            elif word_length:
                if word_length >= self.min_token_length:
                    self.append_word(offset)
                offset = token_offsets[self.n_tokens]
                word_length = 0
        return 0

    cdef int load_token_list(self, PyObject* tokens) except -1 nogil:
        cdef Py_ssize_t n_input_tokens = PyList_GET_SIZE(tokens)
        cdef int64_t* token_offsets = <int64_t*> reserve_buffer(
            &self.token_offsets, (n_input_tokens + 1) * sizeof(int64_t)
        )
        cdef Py_ssize_t i, j, offset
        cdef PyObject* token
        cdef char* text
        token_offsets[0] = 0
        for i in range(n_input_tokens):
            token = PyList_GET_ITEM(tokens, i)
            offset = token_offsets[self.n_tokens]
            text = reserve_buffer(&self.text, offset + MAX_UTF8_BYTES * PyUnicode_GET_LENGTH(token) + 1)
            for j in range(PyUnicode_GET_LENGTH(token)):
                offset = write_utf8(PyUnicode_READ(PyUnicode_KIND(token), PyUnicode_DATA(token), j), text, offset)
            self.append_word(offset)
        return 0

    cdef int load_characters(self, PyObject* document) except -1 nogil:
        """Make each character a token. As in scikit-learn, two or more whitespace characters become one space.

        For PADDED_CHARACTERS, a single whitespace character also becomes a space, and a space is added at both ends of
        the document. Adjacent words share the space between them as their padding.
        """
        cdef int64_t* token_offsets = <int64_t*> self.token_offsets.data
        cdef char* text = self.text.data
        cdef void* data = PyUnicode_DATA(document)
        cdef int unicode_kind = PyUnicode_KIND(document)
        cdef Py_ssize_t n_characters = PyUnicode_GET_LENGTH(document)
        cdef int padding = 1 if self.token_type == PADDED_CHARACTERS else 0
        cdef Py_ssize_t n_tokens = 0
        cdef Py_ssize_t i
        cdef bint was_space = False
        cdef bint is_space
        cdef uint32_t character
        for i in range(-padding, n_characters + padding):
            character = read_character(unicode_kind, data, i, self.lowercase) if 0 <= i < n_characters else SPACE
            is_space = Py_UNICODE_ISSPACE(character)
            if is_space and was_space:
                n_tokens -= 1  # overwrite the previous whitespace character
            if is_space and (padding or was_space):
                character = SPACE
            token_offsets[n_tokens + 1] = write_utf8(character, text, token_offsets[n_tokens])
            n_tokens += 1
            was_space = is_space
        self.n_tokens = n_tokens
        return 0

    cdef Py_ssize_t find_next_terms(self, int64_t* starts, int64_t* stops, Py_ssize_t max_terms) noexcept nogil:
        """Write the byte ranges in `text` of up to `max_terms` more n-grams, and return their number, or 0 at the end.

        The n-grams are in scikit-learn's order: by segment, then by length, then by position.
        """
        cdef const int64_t* token_offsets = <const int64_t*> self.token_offsets.data
        cdef Py_ssize_t trailing_space = 1 if is_word_type(self.token_type) else 0
        cdef int padding = 1 if self.token_type == PADDED_CHARACTERS else 0
        cdef Py_ssize_t segment_stop = self.n_tokens
        cdef Py_ssize_t n_terms = 0
        cdef Py_ssize_t i, length, n_remaining, n_new_terms
        while n_terms < max_terms and self.segment_start + padding < self.n_tokens:
            length = self.ngram_length
            if padding:
                # The segment extends from the space at `segment_start` to the next space, and includes both.
                segment_stop = max(self.segment_start + 2, self.segment_stop)
                while self.text.data[token_offsets[segment_stop - 1]] != SPACE:
                    segment_stop += 1
                self.segment_stop = segment_stop
                length = min(length, segment_stop - self.segment_start)  # a shorter word is one n-gram

            n_remaining = segment_stop - length + 1 - self.ngram_start
            n_new_terms = max(min(max_terms - n_terms, n_remaining), 0)
            for i in range(n_new_terms):
                starts[n_terms + i] = token_offsets[self.ngram_start + i]
                stops[n_terms + i] = token_offsets[self.ngram_start + i + length] - trailing_space
            n_terms += n_new_terms
            self.ngram_start += n_new_terms

            if self.ngram_start + length > segment_stop:  # continue with the next length or the next segment
                if self.ngram_length >= min(self.max_n, segment_stop - self.segment_start):
                    self.segment_start = segment_stop - padding
                    self.ngram_length = self.min_n
                else:
                    self.ngram_length += 1
                self.ngram_start = self.segment_start
        return n_terms
