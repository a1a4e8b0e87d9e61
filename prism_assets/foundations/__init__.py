"""What every run stands on: the pin, the round and the eval packs."""
