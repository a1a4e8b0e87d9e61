"""The lake that analysts query."""
