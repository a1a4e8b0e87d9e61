"""From the scores of all submissions to one outcome for each hotkey of an epoch."""
