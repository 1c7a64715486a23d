"""The fast paths for CSV splitting and number parsing, compared with Python strings and `float`."""

import itertools
import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastlin._kernels.parsing.csv_cells import parse_numeric_cells, split_cells
from fastlin.io import read_table
from fastlin.tables import TableEncoder

MAX_NUMBER_LENGTH = 40  # Longer cells use the fallback parser.
# The last UTF-8 bytes of U+00AC and U+008A have the same low 7 bits as a comma and a newline.
CELLS = st.text("a1 é\0-\u00ac\u008a", max_size=20)
NUMBERS = st.one_of(
    st.floats(-1e30, 1e30).map(repr),
    st.from_regex(r"[+-]?([0-9]{1,21}(\.[0-9]{0,21})?|\.[0-9]{1,19})([eE]-?[0-9])?", fullmatch=True),
    st.just(""),
)


@given(
    st.integers(2, 5), st.lists(CELLS, min_size=1), st.sampled_from([1, 3, 64, 130]), st.sampled_from(["\n", "\r\n"])
)
def test_split_returns_cells_in_column_major_order(n_columns, values, n_rows, newline):
    value_cycle = itertools.cycle(values)
    rows = [list(itertools.islice(value_cycle, n_columns)) for _ in range(n_rows)]
    block = "".join(",".join(row) + newline for row in rows).encode()
    offsets, cell_bytes = split_cells(block, ord(","), n_columns)
    actual = [cell_bytes[start:stop].tobytes().decode() for start, stop in itertools.pairwise(offsets)]
    assert actual == [row[column] for column in range(n_columns) for row in rows]


@pytest.mark.parametrize(
    "block", [b"", b"a,b", b"a,b\n\n", b"a\nb\n", b"a,b,c\nd\n", b"a\nb,c,d\n", b"a,b\rc\n", b"a\r,b\n", b"a,b\r\r\n"]
)
def test_split_returns_none_for_irregular_lines(block):
    assert split_cells(block, ord(","), 2) is None


@given(st.lists(NUMBERS, min_size=1, max_size=5), st.sampled_from([1, 40]))
def test_parsed_numbers_are_correctly_rounded(cells, n_repeats):
    strings = pa.array(cells * n_repeats, pa.large_string())
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)
    cell_bytes = np.frombuffer(data_buffer, np.uint8)
    parsed = np.empty(len(strings))
    supports_fast_path = max(map(len, cells)) <= MAX_NUMBER_LENGTH
    assert parse_numeric_cells(offsets, cell_bytes, parsed) == supports_fast_path
    if supports_fast_path:
        expected = [repr(float(cell or math.nan)) for cell in cells] * n_repeats
        assert list(map(repr, parsed.tolist())) == expected


@pytest.mark.parametrize("cell", ["1 2", "1\0", "-", ".", "1e", "0x10", "1,5", "1.2.3", "1_000", "12a", " 1"])
def test_number_parser_rejects_non_numeric_cells(cell):
    assert not parse_numeric_cells(np.array([0, len(cell)]), np.frombuffer(cell.encode(), np.uint8), np.empty(1))


@pytest.mark.parametrize("offsets", [[0, 3], [-1, 1], [2, 1], [0], [0, 1, 2]])
def test_number_parser_rejects_invalid_offsets(offsets):
    assert not parse_numeric_cells(np.array(offsets), np.frombuffer(b"12", np.uint8), np.empty(1))


def test_encoder_parses_sliced_chunked_array_with_nulls_and_long_numbers():
    column = pa.chunked_array([["x", "1.5", None], [], ["0." + "3" * 50, " 2", "NA"]], pa.large_string())[1:]
    encoded = TableEncoder(keep_gaps=True).fit_transform(pa.table({"a": column}))
    np.testing.assert_array_equal(encoded[:, 0], [1.5, np.nan, 1 / 3, 2, np.nan])


def test_wide_csv_parses_identically_with_and_without_quotes(tmp_path):
    X = np.random.default_rng(0).normal(size=(6000, 40)).round(3)
    header = ",".join([*(f"x{index}" for index in range(40)), "label"])
    for cell_format in "%s", '"%s"':
        np.savetxt(tmp_path / "wide.csv", np.c_[X, X[:, 0] > 0], cell_format, ",", header=header, comments="")
        table, labels = read_table(tmp_path / "wide.csv", "label")
        assert (TableEncoder().fit(table).transform(table) == X).all()
        assert (labels == (X[:, 0] > 0)).all()
