"""The update rules of the online learners."""
