"""From measurements to an integer score, the same to the last bit wherever it is computed."""
