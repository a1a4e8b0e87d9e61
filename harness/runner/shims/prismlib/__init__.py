"""The names that miner code imports from the harness."""
