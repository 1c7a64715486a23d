"""Named tuples are matched to the features by name, as pandas rows are."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pytest

import fastlin as fl

FRAME = pd.DataFrame(np.random.default_rng(0).poisson(3, (40, 3)).astype(float), columns=["age", "debt", "income"])
Y = (FRAME.debt > FRAME.income).to_numpy()
ROWS = list(FRAME.itertuples(index=False))
REORDERED_ROWS = list(FRAME[["income", "age", "debt"]].itertuples(index=False))


@pytest.mark.parametrize(
    "estimator",
    [fl.LogisticRegression(), fl.MultinomialNB(), fl.SGDClassifier(tol=None, max_iter=3), fl.KernelClassifier()],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.parametrize("X", [FRAME, ROWS], ids=["frame", "named-tuples"])
def test_reordered_fields_are_matched_by_name(estimator, X):
    model = estimator.fit(X, Y)
    expected = model.decision_function(FRAME)
    np.testing.assert_allclose([model.decision_function_one(row) for row in REORDERED_ROWS], expected, atol=1e-12)
    assert model.explain(REORDERED_ROWS[0]).score == pytest.approx(expected[0])
    np.testing.assert_allclose(model.decision_function(ROWS), expected, atol=1e-12)
    with pytest.raises(ValueError, match="same order"):
        model.predict(REORDERED_ROWS)
    with pytest.raises(ValueError, match="Row 1 of X has the fields"):
        model.predict([ROWS[0], REORDERED_ROWS[1]])
    with pytest.raises(ValueError, match="yet now missing"):
        model.predict_one(namedtuple("Row", "debt age")(1, 2))


def test_learn_one_matches_fields_by_name():
    model = fl.SGDClassifier().learn_one(ROWS[0], Y[0])
    expected = fl.SGDClassifier().learn_one(ROWS[0]._asdict(), Y[0])
    for row, reordered_row, label in zip(ROWS, REORDERED_ROWS, Y, strict=True):
        model.learn_one(reordered_row, label)
        expected.learn_one(row._asdict(), label)
    np.testing.assert_allclose(model.coef_, expected.coef_)


def test_fields_without_usable_names_are_matched_by_position():
    frame = FRAME.rename(columns={"debt": "total debt"})
    row = next(frame.itertuples(index=False))
    assert row._fields == ("age", "_1", "income")
    for X in frame, frame.to_numpy():
        model = fl.LogisticRegression().fit(X, Y)
        expected = pytest.approx(model.decision_function(X)[0])
        assert model.decision_function_one(row) == expected
        assert model.decision_function_one(namedtuple("Pair", "indices values")([0, 1, 2], list(row))) == expected
    with pytest.raises(ValueError, match="names 'age' twice"):
        model.fit(frame, Y).predict_one(next(frame[["total debt", "age", "income"]].itertuples(index=False)))


def test_table_and_user_defined_models_take_named_tuples():
    table = FRAME.assign(city=np.where(Y, "Oslo", "Rome"))
    rows = list(table[table.columns[::-1]].itertuples(index=False))
    encoder = fl.tables.TableEncoder().fit(table)
    table_model = fl.LogisticRegression().fit(encoder.transform(table), Y)
    table_model.preprocessor_ = encoder
    expected = table_model.decision_function(table)
    np.testing.assert_allclose(table_model.decision_function(rows), expected)
    assert table_model.decision_function_one(rows[0]) == pytest.approx(expected[0])

    model = fl.LinearClassifier.from_weights({"debt": 1.0, "income": -1.0})
    np.testing.assert_array_equal(model.decision_function(rows), FRAME.debt - FRAME.income)
