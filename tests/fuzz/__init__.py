"""Seeded fuzzing of every parser that reads a stranger's bytes. See docs/testing.md."""
