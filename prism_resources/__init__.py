"""The outside world, each part as a plain client."""
