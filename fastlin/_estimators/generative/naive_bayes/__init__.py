"""Naive Bayes for counts and for binary features. Each model is linear in the observed features of a sample."""

from fastlin._estimators.generative.naive_bayes.base import NaiveBayes
from fastlin._estimators.generative.naive_bayes.bernoulli import BernoulliNB
from fastlin._estimators.generative.naive_bayes.complement import ComplementNB
from fastlin._estimators.generative.naive_bayes.multinomial import MultinomialNB

__all__ = ["BernoulliNB", "ComplementNB", "MultinomialNB", "NaiveBayes"]
