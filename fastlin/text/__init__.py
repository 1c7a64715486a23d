"""Text vectorisers that have the parameters and the output of those in `sklearn.feature_extraction.text`."""

from fastlin.text.counting import CountVectorizer, TfidfVectorizer
from fastlin.text.hashing import HashingVectorizer
from fastlin.text.stop_words import ENGLISH_STOP_WORDS

__all__ = ["ENGLISH_STOP_WORDS", "CountVectorizer", "HashingVectorizer", "TfidfVectorizer"]
