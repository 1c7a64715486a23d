"""Generative estimators, which support missing values: naive Bayes, LDA and Fisher's discriminant."""
