"""The audit of each score that would be paid."""
