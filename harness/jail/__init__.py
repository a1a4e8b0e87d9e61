"""The jail that all miner code runs in."""
