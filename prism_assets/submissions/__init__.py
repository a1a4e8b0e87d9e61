"""A submission, from its patch to its score."""
