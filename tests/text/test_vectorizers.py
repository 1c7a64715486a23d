"""The text vectorisers produce the same output as scikit-learn's."""

import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.feature_extraction import text as sklearn_text
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import fastlin as fl
from fastlin import text as fastlin_text

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
VECTORIZER_NAMES = ["CountVectorizer", "TfidfVectorizer", "HashingVectorizer"]
EDGE_CASE_CHARACTERS = "aAbB zZ_09 \t\n\x00\x1c\x85\xa0.,'-éÉßİıΣσςǅſµÿЖ中文٣²½\u0301\u2003\ufb01\U0001d400𐐀😀"
DOCUMENTS = st.lists(
    st.text(EDGE_CASE_CHARACTERS, max_size=25) | st.text("ab A.", max_size=40) | st.text(max_size=9),
    min_size=1,
    max_size=6,
)
REVIEWS = [
    "Not good, not at all.",
    "The best; the very BEST of films!",
    "",
    "Très bon: naïve café",
    "a good film, a bad end",
]


def make_corpus(n_documents, seed=0):
    """Return documents of random words whose frequencies follow Zipf's law."""
    rng = np.random.default_rng(seed)
    n_words = 3000
    words = np.array(["".join(rng.choice(list("abcdeÉf_"), rng.integers(1, 22))) for _ in range(n_words)])
    documents = []
    for _ in range(n_documents):
        document_length = rng.integers(0, 400)
        word_indices = (n_words ** rng.random(document_length)).astype(int) - 1
        documents.append(" ".join(words[word_indices]))
    return documents


def assert_csr_equal(actual, expected):
    expected.sort_indices()
    assert type(actual) is type(expected)
    assert actual.shape == expected.shape
    assert actual.dtype == expected.dtype
    assert np.array_equal(actual.indptr, expected.indptr)
    assert np.array_equal(actual.indices, expected.indices)
    rtol = 1e-6 if actual.dtype == np.float32 else 1e-13
    np.testing.assert_allclose(actual.data.astype(float), expected.data.astype(float), rtol=rtol)


def assert_matches_sklearn(class_name, documents, test_documents=REVIEWS, **params):
    """Check that the vectoriser gives the same output, or the same ValueError, as scikit-learn's."""
    vectorizer = getattr(fastlin_text, class_name)(**params, n_jobs=3)
    reference = getattr(sklearn_text, class_name)(**params)
    try:
        expected = reference.fit_transform(documents)
    except ValueError as error:
        with pytest.raises(ValueError, match=str(error)[:16]):
            vectorizer.fit_transform(documents)
        return
    assert_csr_equal(vectorizer.fit_transform(documents), expected)
    assert_csr_equal(vectorizer.transform(test_documents), reference.transform(test_documents))
    assert getattr(vectorizer, "vocabulary_", None) == getattr(reference, "vocabulary_", None)
    assert vectorizer.build_analyzer()(documents[0]) == list(reference.build_analyzer()(documents[0]))


@settings(max_examples=400)
@given(
    st.sampled_from(VECTORIZER_NAMES),
    DOCUMENTS,
    st.fixed_dictionaries(
        {},
        optional={
            "analyzer": st.sampled_from(["word", "char", "char_wb"]),
            "ngram_range": st.sampled_from([(1, 2), (2, 2), (1, 4), (3, 5), (6, 6)]),
            "lowercase": st.booleans(),
            "strip_accents": st.sampled_from(["ascii", "unicode"]),
            "stop_words": st.sampled_from(["english", ["ab", "a", "σς"]]),
            "token_pattern": st.sampled_from([r"\w+", r"(?u)\b\w+\b", r"\S+", r"\w\w+", r"[a-z]*", r"a(\w)"]),
            "binary": st.booleans(),
        },
    ),
)
def test_random_documents_and_params_match_sklearn(class_name, documents, params):
    assert_matches_sklearn(class_name, documents, **params)


@pytest.mark.parametrize("params", [{}, {"token_pattern": r"\S+"}, {"analyzer": "char_wb", "ngram_range": (2, 2)}])
def test_analyzer_matches_sklearn_across_unicode_range(params):
    # All of the first two Unicode planes, and a sample of the others.
    characters = [chr(code) for code in range(sys.maxunicode + 1) if code < 0x20000 or code % 97 == 0]
    documents = [f"x{character}y {character}" for character in characters]
    analyzer = fastlin_text.CountVectorizer(**params).build_analyzer()
    reference_analyzer = sklearn_text.CountVectorizer(**params).build_analyzer()
    for start in range(0, len(documents), 64):
        text = " ".join(documents[start : start + 64])
        assert analyzer(text) == reference_analyzer(text)


@pytest.mark.parametrize(
    ("class_name", "params"),
    [
        ("CountVectorizer", {"ngram_range": (1, 3)}),
        ("CountVectorizer", {"min_df": 3, "max_df": 0.4, "dtype": np.int32}),
        ("CountVectorizer", {"max_features": 777}),
        ("CountVectorizer", {"max_features": 777, "binary": True, "dtype": np.float32, "min_df": 0.01}),
        ("CountVectorizer", {"analyzer": "char", "ngram_range": (6, 6), "lowercase": False}),
        ("CountVectorizer", {"vocabulary": ["film", "a", "good", "abc"]}),
        ("CountVectorizer", {"tokenizer": str.split, "ngram_range": (1, 2), "stop_words": ["a"]}),
        ("CountVectorizer", {"analyzer": lambda doc: (word[:3] for word in doc.split())}),
        ("CountVectorizer", {"preprocessor": str.upper}),
        ("TfidfVectorizer", {"ngram_range": (1, 2), "sublinear_tf": True, "max_features": 5000}),
        ("TfidfVectorizer", {"norm": "l1", "smooth_idf": False, "dtype": np.float32}),
        ("TfidfVectorizer", {"norm": None, "use_idf": False, "binary": True}),
        ("TfidfVectorizer", {"vocabulary": {"good": 1, "ab": 0}}),
        ("HashingVectorizer", {"n_features": 50, "norm": None, "dtype": np.int32}),
        ("HashingVectorizer", {"n_features": 7, "binary": True}),
        ("HashingVectorizer", {"n_features": 2**31 - 2, "alternate_sign": False, "analyzer": "char_wb", "norm": "l1"}),
    ],
)
def test_multithreaded_vectorization_matches_sklearn(class_name, params):
    assert_matches_sklearn(class_name, make_corpus(250), make_corpus(120, seed=1) + REVIEWS, **params)


def test_default_params_and_stop_words_match_sklearn():
    for class_name in VECTORIZER_NAMES:
        expected = getattr(sklearn_text, class_name)().get_params() | {"n_jobs": None}
        assert getattr(fastlin_text, class_name)().get_params() == expected
    assert fastlin_text.ENGLISH_STOP_WORDS == sklearn_text.ENGLISH_STOP_WORDS


def test_long_terms_with_common_prefix_are_distinguished():
    terms = ["a" * prefix_length + suffix for prefix_length in (7, 8, 254, 255, 50_000) for suffix in "bac"]
    assert_matches_sklearn("CountVectorizer", [" ".join(terms)])
    assert_matches_sklearn("CountVectorizer", ["ab" * 3000], analyzer="char_wb", ngram_range=(1, 3))


def test_all_document_input_types_give_same_matrix(tmp_path):
    expected = fastlin_text.TfidfVectorizer().fit_transform(REVIEWS)
    paths = [tmp_path / str(index) for index in range(len(REVIEWS))]
    for path, review in zip(paths, REVIEWS, strict=True):
        path.write_text(review, "utf-16")
    for documents, params in (
        (iter(REVIEWS), {}),
        (np.array(REVIEWS), {}),
        (pd.Series(REVIEWS, index=[9, 8, 7, 6, 5]), {}),
        ([review.encode() for review in REVIEWS], {}),
        (paths, {"input": "filename", "encoding": "utf-16"}),
        (map(io.StringIO, REVIEWS), {"input": "file"}),
    ):
        assert_csr_equal(fastlin_text.TfidfVectorizer(**params).fit_transform(documents), expected)


def test_iterator_spanning_multiple_batches_matches_list_input(monkeypatch):
    monkeypatch.setattr("fastlin.text.analysis.MAX_BATCH_BYTES", 100_000)
    expected = fastlin_text.TfidfVectorizer(n_jobs=1).fit_transform(make_corpus(200))
    assert_csr_equal(fastlin_text.TfidfVectorizer(n_jobs=4).fit_transform(iter(make_corpus(200))), expected)


def test_subclass_can_override_build_analyzer():
    def vectorize_with_stemming(base_class):
        class StemmingVectorizer(base_class):
            def build_analyzer(self):
                analyze = super().build_analyzer()
                return lambda doc: [word[:3] for word in analyze(doc)]

        return StemmingVectorizer(ngram_range=(1, 2)).fit_transform(REVIEWS)

    expected = vectorize_with_stemming(sklearn_text.TfidfVectorizer)
    assert_csr_equal(vectorize_with_stemming(fastlin_text.TfidfVectorizer), expected)


@pytest.mark.parametrize("class_name", ["CountVectorizer", "TfidfVectorizer", "HashingVectorizer"])
def test_subclass_can_define_encode_method(class_name):
    base_class = getattr(fastlin_text, class_name)

    class EncodingVectorizer(base_class):
        def encode(self, text):
            return text.encode(self.encoding)

    assert_csr_equal(EncodingVectorizer().fit(REVIEWS).transform(REVIEWS), base_class().fit(REVIEWS).transform(REVIEWS))


def test_fitted_vectorizer_is_compatible_with_sklearn():
    vectorizer = fastlin_text.TfidfVectorizer().fit(REVIEWS)
    reference = sklearn_text.TfidfVectorizer().fit(REVIEWS)
    assert vectorizer.get_feature_names_out().tolist() == reference.get_feature_names_out().tolist()
    np.testing.assert_array_equal(vectorizer.idf_, reference.idf_)
    X = vectorizer.transform(REVIEWS)
    expected_terms = [list(terms) for terms in reference.inverse_transform(X)]
    assert [list(terms) for terms in vectorizer.inverse_transform(X)] == expected_terms
    assert_csr_equal(pickle.loads(pickle.dumps(vectorizer)).transform(REVIEWS), X)

    cloned = clone(vectorizer)
    cloned.vocabulary_ = reference.vocabulary_
    cloned.idf_ = reference.idf_
    with ThreadPoolExecutor(4) as pool:
        for X_transformed in pool.map(cloned.transform, [REVIEWS] * 20):
            assert_csr_equal(X_transformed, X)

    pipeline = make_pipeline(vectorizer, fl.LinearSVC())
    search = GridSearchCV(pipeline, {"tfidfvectorizer__ngram_range": [(1, 1), (1, 2)]}, cv=2)
    assert search.fit(["good not bad", "bad not good"] * 4, [1, 0] * 4).best_score_ == 1


@pytest.mark.parametrize(
    ("params", "documents", "message"),
    [
        ({}, "one text", "string object received"),
        ({}, pd.DataFrame({"text": REVIEWS}), "DataFrame received"),
        ({}, ["fine", np.nan], "Document 1: nan"),
        ({}, ["fine", None], "Document 1: None"),
        ({}, [b"fine", b"\xff"], "in document 1"),
        ({}, [], "empty vocabulary"),
        ({"ngram_range": (2, 1)}, REVIEWS, "ngram_range"),
        ({"min_df": 1.5}, REVIEWS, "min_df"),
        ({"stop_words": "french"}, REVIEWS, "stop_words"),
        ({"token_pattern": "("}, REVIEWS, "not a regular expression"),
        ({"vocabulary": ["a", "a"]}, REVIEWS, "Duplicate"),
        ({"analyzer": lambda doc: [1]}, REVIEWS, "must return strings"),
        ({"preprocessor": len}, REVIEWS, "must return a string"),
    ],
)
def test_fit_rejects_invalid_input_and_preserves_vocabulary(params, documents, message):
    vectorizer = fastlin_text.TfidfVectorizer().fit(REVIEWS)
    vocabulary_before = vectorizer.vocabulary_
    with pytest.raises((ValueError, TypeError), match=message):
        vectorizer.set_params(**params).fit(documents)
    assert vectorizer.vocabulary_ == vocabulary_before
    with pytest.raises(fl.NotFittedError):
        fastlin_text.TfidfVectorizer(vocabulary=["a"]).transform(REVIEWS)


def test_from_weights_model_scores_and_explains_raw_text():
    model = fl.LinearClassifier.from_weights(
        {"awesome": 1.5, "Awful": -2.0, "not good": -1, "don't": -0.25, "I": 0.125}
    )
    sentences = ["Awesome sushi, AWESOME view; awful service.", "I don't know: not  good", ""]
    assert model.decision_function(sentences).tolist() == [1, -1.125, 0]
    assert model.predict_one(sentences[0]) == model.predict(pd.Series(sentences))[0] == 1
    assert dict(model.explain(sentences[0])) == {"awesome": 3, "Awful": -2}
    assert fl.LinearClassifier.from_weights({":)": 1, "US": 2, "us": 4}).decision_function_one("US :) :)") == 4


@pytest.mark.parametrize("class_name", VECTORIZER_NAMES)
def test_model_saved_with_vectorizer_accepts_raw_text(class_name, tmp_path):
    vectorizer = getattr(fastlin_text, class_name)(stop_words={"the"}, ngram_range=(1, 2))
    y = [0, 1, 0, 1, 0]
    model = fl.SGDClassifier("log_loss").fit(vectorizer.fit_transform(REVIEWS), y)
    fl.save(model, tmp_path / "model", preprocessor=vectorizer)
    loaded = fl.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(REVIEWS), model.predict_proba(vectorizer.transform(REVIEWS)))
    assert loaded.score(REVIEWS, y) == 1
    assert set(loaded.explain("the very best")) == {"very", "best", "very best"}

    model.partial_fit(vectorizer.transform(REVIEWS[:3]), y[:3])
    loaded.partial_fit(REVIEWS[:2], y[:2]).learn_one(REVIEWS[2], y[2])
    np.testing.assert_array_equal(loaded.coef_, model.coef_)

    with pytest.raises(ValueError, match="preprocessing"):
        fl.export.to_onnx(loaded)
    assert not hasattr(loaded.fit(np.eye(5), y), "preprocessor_")

    for params, message in ({"tokenizer": str.split}, "only data"), ({"input": "filename"}, "must take texts"):
        unsupported_vectorizer = pickle.loads(pickle.dumps(vectorizer)).set_params(**params)
        with pytest.raises(ValueError, match=message):
            fl.save(model, tmp_path / "model", preprocessor=unsupported_vectorizer)


def test_analyzer_and_preprocessor_are_picklable():
    vectorizer = fastlin_text.CountVectorizer(strip_accents="ascii", ngram_range=(1, 2))
    pickled = pickle.dumps((vectorizer.build_analyzer(), vectorizer.build_preprocessor()))
    analyzer, preprocessor = pickle.loads(pickled)
    assert analyzer("Café noir") == ["cafe", "noir", "cafe noir"]
    assert preprocessor("Café") == "cafe"
