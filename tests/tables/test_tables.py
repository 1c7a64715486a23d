"""`read_table` and `TableEncoder` on CSV dialects, Parquet files and data frames."""

import csv
import gzip
import io

import loan_table
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import fastlin as fl
from fastlin.io import read_table
from fastlin.tables import TableEncoder

LOAN_TABLE = loan_table.make_loan_table()
CANONICAL_CSV = LOAN_TABLE.to_csv(index=False, lineterminator="\n")


def read_and_encode(path, label="outcome", encoder=None, **options):
    """Read the table at `path`, and return the encoded X and y as dense lists, and the fitted encoder."""
    table, y = read_table(path, label, **options)
    encoder = encoder or TableEncoder()
    X = encoder.fit_transform(table)
    if hasattr(X, "toarray"):
        X = X.toarray()
    return X.tolist(), y.tolist(), encoder


def write_and_encode(directory, content, file_name="data.csv", **options):
    """Write `content`, a string or bytes, to a file, and return the result of `read_and_encode` for it."""
    path = directory / file_name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_and_encode(path, **options)


def format_csv(table=LOAN_TABLE, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def pad_or_quote_cell(cell):
    if " " in cell:
        return '"' + cell.replace('"', '""') + '"'
    return f" {cell} "


def format_padded_csv():
    """Return `CANONICAL_CSV` with spaces after the delimiters and around the unquoted cells."""
    rows = csv.reader(io.StringIO(CANONICAL_CSV))
    return "".join(", ".join(map(pad_or_quote_cell, row)) + "\n" for row in rows)


def format_european_number(value):
    return f"{value:_.2f}".replace(".", ",").replace("_", ".")


CSV_VARIANTS = {
    "byte order mark": "\ufeff" + CANONICAL_CSV,
    "crlf": format_csv(lineterminator="\r\n"),
    "cr": format_csv(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "semicolons and decimal commas": format_csv(sep=";", decimal=","),
    "semicolons and decimal points": format_csv(sep=";"),
    "quoted decimal commas": format_csv(decimal=","),
    "tabs": format_csv(sep="\t"),
    "sep directive": "sep=|\n" + format_csv(sep="|"),
    "title lines": "Loans, by outcome\n\nExported 2024-01-01\n" + CANONICAL_CSV,
    "padded title": "Loans;;;;;\n;;;;;\n" + format_csv(sep=";", decimal=","),
    "blank rows": "\n" + CANONICAL_CSV.replace("paid\n", "paid\n\n,,,,,\n  \n,,\n") + "\n\n",
    "no final newline": CANONICAL_CSV.rstrip(),
    "padded cells": format_padded_csv(),
    "column name case and padding": CANONICAL_CSV.replace("Income,", " INCOME ,", 1).replace("outcome", "Outcome", 1),
    "category case and padding": CANONICAL_CSV.replace("Oslo", " OSLO", 3),
    "index column": format_csv(index=True),
    "trailing delimiter": format_csv(LOAN_TABLE.assign(**{"": ""})),
    "missing value marker": format_csv(na_rep="N/A"),
    "thousands separators": format_csv(float_format="{:,.2f}".format),
    "european thousands separators": format_csv(sep=";", float_format=format_european_number),
    "dates with slashes": format_csv(LOAN_TABLE.assign(since=LOAN_TABLE.since.str.replace("-", "/"))),
    "repeated header": CANONICAL_CSV.replace("paid\n", "paid\n" + CANONICAL_CSV.split("\n")[0] + "\n", 2),
    "decomposed unicode": CANONICAL_CSV.replace("ã", "a\u0303", 3),
    "unlabelled rows": CANONICAL_CSV + "1,1,Oslo,2020-01-01,x,NA\n1,1,Oslo,2020-01-01,x,?\n",
    "totals row": CANONICAL_CSV + "99999,150,,,,\n",
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
@pytest.mark.parametrize("chunk_size", [70, 2**21])
def test_csv_variant_encodes_like_canonical_csv(variant, chunk_size, tmp_path, monkeypatch):
    expected = write_and_encode(tmp_path, CANONICAL_CSV)[:2]
    monkeypatch.setattr("fastlin.io.csv.reader.CHUNK_BYTES", chunk_size)
    assert write_and_encode(tmp_path, CSV_VARIANTS[variant])[:2] == expected


def test_other_file_formats_and_data_frames_encode_like_csv(tmp_path):
    X, y, encoder = write_and_encode(tmp_path, CANONICAL_CSV)
    assert y == LOAN_TABLE.outcome.tolist()
    typed_table = LOAN_TABLE.assign(since=pd.to_datetime(LOAN_TABLE.since), city=LOAN_TABLE.city.astype("category"))
    typed_table.to_parquet(tmp_path / "t.parquet")
    assert read_and_encode(tmp_path / "t.parquet")[:2] == (X, y)
    assert write_and_encode(tmp_path, gzip.compress(format_csv(sep="\t").encode()), "t.TSV.gz")[:2] == (X, y)
    assert write_and_encode(tmp_path, CANONICAL_CSV.encode("utf-16"), encoding="utf-16")[:2] == (X, y)
    reordered_table = LOAN_TABLE[LOAN_TABLE.columns[::-1]].rename(columns=str.upper)
    for frame in (
        reordered_table,
        pa.Table.from_pandas(LOAN_TABLE),
        pl.from_pandas(LOAN_TABLE),
        LOAN_TABLE.to_dict("records"),
        LOAN_TABLE.to_dict("list"),
    ):
        assert encoder.transform(frame).toarray().tolist() == X


def test_encoder_produces_expected_features_for_each_column_type():
    table = {
        "age": [30, None, 50, 40],
        "size": ["S", "s", "", " S "],
        "day": ["1970-01-03", "1970-01-02 00:00", "1970-01-01", "1970-01-01"],
        "flag": [True, False, True, True],
        "all_missing": [None] * 4,
        "review": ["so very good", "so very bad", "", "good good good"],
    }
    encoder = TableEncoder(vectorizer=fl.text.CountVectorizer())
    feature_names = encoder.fit(table).get_feature_names_out()
    feature_columns = encoder.transform(table).toarray().T.tolist()
    assert dict(zip(feature_names, feature_columns, strict=True)) == {
        "age": [30, 40, 50, 40],
        "age is empty": [0, 1, 0, 0],
        "size is empty": [0, 0, 1, 0],
        "size=S": [1, 0, 0, 1],
        "size=s": [0, 1, 0, 0],
        "day": [1, 0.5, 0, 0],
        "flag=false": [0, 1, 0, 0],
        "flag=true": [1, 0, 1, 1],
        "review: bad": [0, 1, 0, 0],
        "review: good": [1, 0, 0, 3],
        "review: so": [1, 1, 0, 0],
        "review: very": [1, 1, 0, 0],
    }
    assert "1: filled with the mean, 40, and flagged" in str(encoder.columns_)
    unseen_row = {"age": 1, "size": "XXL", "day": None, "flag": "TRUE", "review": "new words"}
    assert encoder.transform(unseen_row).toarray().tolist() == [[1, 0, 0, 0, 0, 0.375, 0, 1, 0, 0, 0, 0]]
    age_encoder = TableEncoder(keep_gaps=True, ignore=list(table)[1:])
    assert np.isnan(age_encoder.fit_transform(table)[1, 0])


def test_identifier_column_is_ignored_and_categorical_overrides_inferred_type():
    table = {"id": [f"k{n}" for n in range(30)], "zip": [1000 + n % 2 for n in range(30)]}
    assert [column.kind for column in TableEncoder().fit(table).columns_] == ["ignored", "numbers"]
    encoder = TableEncoder(categorical="ZIP").fit(table)
    assert encoder.transform({"zip": ["1001.0", "7"]}).tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("cells", "delimiter", "options", "expected"),
    [
        (["1,234", "12"], ";", {}, [1.234, 12]),
        (["1,234", "12"], "\t", {"decimal": "."}, [1234, 12]),
        (["1,234", "1,234,567"], "\t", {}, [1234, 1234567]),
        (["1.234", "1,5"], "\t", {}, [1234, 1.5]),
        (["1.234", "2.000"], ",", {}, [1.234, 2]),
        (["1 234,5", "\u22122"], ";", {}, [1234.5, -2]),
        (["+1e3", ".5"], ",", {}, [1000, 0.5]),
    ],
)
def test_decimal_and_thousands_separators_are_parsed(cells, delimiter, options, expected, tmp_path):
    text = f"x{delimiter}outcome\n" + "".join(f"{cell}{delimiter}a\n" for cell in cells)
    X, _, _ = write_and_encode(tmp_path, text, **options)
    assert np.ravel(X).tolist() == expected


VALID_CSV_PREFIX = 'A title\n\nx,note,outcome\n1,"two\nlines",a\n\n2,b,b\n3,b,b\n'


@pytest.mark.parametrize(
    ("invalid_lines", "message"),
    [
        ("four,b,a\n", "line 9: column 'x' has 'four'"),
        ("$4,b,a\n", r"line 9: column 'x' has '\$4'"),
        ("inf,b,a\n", "line 9: column 'x' has 'inf'"),
        ('"1,234",b,a\n', "line 9: .*`decimal`"),
        ("4,b\n", "line 9: there are 2 cells"),
        ("4,b,a,c\n5,b,a\n", "line 9: there are 4 cells"),
        ('4,b,"a\n5,b,a\n6,b,a\n', "line 9: a quote is not closed"),
        ('4,"b,a\n5,b,a\n6,"b",a\n', "line 9: a quote is not closed"),
        ("4,b,yes\n5,b,YES\n", "line 10: .*'YES', and earlier 'yes'"),
        ("x,note,outcome\nx,b,a\n", "line 10: column 'x' has 'x'"),
        ("4,caf\udce9,a\n", "line 9: this is not utf-8"),
    ],
)
@pytest.mark.parametrize("chunk_size", [9, 2**21])
def test_invalid_line_reports_location(invalid_lines, message, chunk_size, tmp_path, monkeypatch):
    monkeypatch.setattr("fastlin.io.csv.reader.CHUNK_BYTES", chunk_size)
    with pytest.raises(ValueError, match=rf"data\.csv, {message}"):
        write_and_encode(tmp_path, (VALID_CSV_PREFIX + invalid_lines).encode(errors="surrogateescape"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,outcome\n", "no rows"),
        ("x;y\n1;2\n", r"no column 'outcome'.*\['x', 'y'\]"),
        ("x,x,outcome\n1,2,a\n", "several columns named 'x'"),
        ("day,outcome\n01/02/2024,a\n03/04/2024,b\n", "line 2: .*dates must be written"),
        ("day,outcome\n4 Jan 2024,a\n", "dates must be written"),
        ("day,outcome\n2024-01-31,a\n2024-02-31,a\n", "line 3"),
        ("x;outcome\n1.900;a\n", "line 2: .*`decimal`"),
        ('x,tags,outcome\n1.900,"1,2",a\n', "line 2: .*`decimal`"),
        ("x,outcome\n1,01\n2,001\n", "line 3: .*'001', and earlier '01'"),
        ("x,kind\n1,outcome\n2,outcome\n3,b\n", r"no column 'outcome'.*\['x', 'kind'\]"),
        ("x,outcome\n" + "".join(f"1,{n}.25\n" for n in range(30)), "measurements"),
        ("x,outcome\n1,a\n".encode("utf-16"), "`encoding` .* utf-16"),
    ],
)
def test_invalid_file_raises_with_reason(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        write_and_encode(tmp_path, text)
    with pytest.raises(ValueError, match="not a Parquet file"):
        write_and_encode(tmp_path, text, "data.parquet")


def test_encoder_reuses_decimal_separator_from_fit(tmp_path):
    def transform_csv(encoder, text):
        path = tmp_path / "new.csv"
        path.write_text(text)
        table, _ = read_table(path, "outcome")
        return encoder.transform(table).tolist()

    _, _, comma_encoder = write_and_encode(tmp_path, "x;outcome\n2.500;a\n0,5;b\n")
    for text, expected in ("x;outcome\n1.900;a\n", 1900), ("x,outcome\n1.9,a\n", 1.9), ("x\toutcome\n1,900\ta\n", 1.9):
        assert transform_csv(comma_encoder, text) == [[expected]]
    with pytest.raises(ValueError, match="`decimal`"):
        transform_csv(comma_encoder, "x,outcome\n1.900,a\n")
    _, _, point_encoder = write_and_encode(tmp_path, "x,outcome\n2.5,a\n")
    assert transform_csv(point_encoder, 'x,tags,outcome\n1.900,"1,2",a\n') == [[1.9]]


def test_unbalanced_quotes_do_not_merge_rows(tmp_path):
    path = tmp_path / "texts.tsv"
    path.write_text('text\tlabel\n"so he said\t1\nplain\t0\na 5"\t1\n')
    with pytest.raises(ValueError, match=r"line 2: .*`quotes`"):
        read_table(path, "label")
    table, _ = read_table(path, "label", quotes=False)
    assert table.get_cells(0).to_pylist() == ['"so he said', "plain", 'a 5"']


def test_repeated_phrases_are_inferred_as_categorical():
    table = {
        "short": ["never been married", "married with children"] * 60,
        "similar": ["has known type 1 diabetes", "has known type 2 diabetes"] * 60,
        "categorical_dtype": pd.Categorical([f"this is review number {n}" for n in range(120)]),
    }
    encoder = TableEncoder().fit(pd.DataFrame(table))
    assert [column.kind for column in encoder.columns_] == ["categories", "categories", "text"]


def test_numeric_values_match_equivalent_string_categories():
    encoder = TableEncoder(categorical="code").fit({"code": ["01234", "1.50", "12345678901", "7", "07"]})
    X = encoder.transform({"code": [1234, 1.5, 12345678901.0, 7]})
    expected_names = ["code=01234", "code=1.50", "code=12345678901", "code=7"]
    assert encoder.get_feature_names_out()[X.indices].tolist() == expected_names


@pytest.mark.parametrize("labels", [["NA", "EU", "AS"], ["None", "mild"], ["+", "-"], [True, False]])
def test_labels_resembling_missing_value_markers_are_preserved(labels, tmp_path):
    pd.DataFrame({"x": 1, "label": labels}).to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet", "label")[1].tolist() == labels


def test_scale_maps_training_range_to_unit_interval():
    encoder = TableEncoder(scale=True).fit({"a": [10, 30, None], "b": [5, 5, 5]})
    assert encoder.transform({"a": [15, None, 50], "b": [5, 5, 6]}).tolist() == [[0.25, 0, 0], [0.5, 1, 0], [2, 0, 1]]


@given(st.lists(st.text('a,;" \n\r', max_size=6), min_size=1, max_size=6), st.sampled_from(",;"), st.integers(1, 30))
def test_quoted_text_round_trips_across_chunk_boundaries(tmp_path_factory, cells, delimiter, chunk_size):
    texts = [f"{cell}." for cell in cells]
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    with open(path, "w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(("text", "label"))
        writer.writerows((text, 1) for text in texts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastlin.io.csv.reader.CHUNK_BYTES", chunk_size)
        table, _ = read_table(path, "label")
        assert [cell.strip() for cell in table.get_cells(0).to_pylist()] == [text.strip() for text in texts]


def test_model_saved_with_encoder_accepts_tables(tmp_path):
    X = LOAN_TABLE.drop(columns="outcome")
    encoder = TableEncoder()
    model = fl.LogisticRegression().fit(encoder.fit_transform(X), LOAN_TABLE.outcome)
    fl.save(model, tmp_path / "model", preprocessor=encoder)
    loaded_model = fl.load(tmp_path / "model")
    test_table = loan_table.make_loan_table(seed=1)
    expected = model.predict_proba(encoder.transform(test_table))
    np.testing.assert_array_equal(loaded_model.predict_proba(test_table), expected)
    for row in test_table.iloc[0], test_table.iloc[0].to_dict(), test_table[:1]:
        np.testing.assert_allclose(loaded_model.predict_proba_one(row), expected[0])
    assert {"Income", f"city={test_table.city[0]}"} <= set(loaded_model.explain(test_table.iloc[0]))
    assert "note: payments" in loaded_model.summary(X, LOAN_TABLE.outcome).feature
    with pytest.raises(ValueError, match=r"lacks the columns \['city'\]"):
        loaded_model.predict(test_table.drop(columns="city"))
    with pytest.raises(ValueError, match="needs a table"):
        loaded_model.predict(["a text"])
    assert cross_val_score(make_pipeline(encoder, model), X, LOAN_TABLE.outcome).mean() > 0.7
