"""What every run stands on: the pin, the round, the eval packs and the anchor sets."""
