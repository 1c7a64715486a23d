"""The svmlight format, which LIBSVM and LIBLINEAR also use: `label index:value index:value ...` on each line."""
