"""Our thin code inside the jail. Miner code can replace any of it, so it is trusted for nothing."""
