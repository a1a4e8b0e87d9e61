"""What keeps a deployment tidy after a crash."""
