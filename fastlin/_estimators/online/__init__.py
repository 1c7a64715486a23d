"""Online estimators: the perceptron, Winnow and SGD."""
