"""The kernel classifier: the Nystrom approximation and the exact dual SVM."""
