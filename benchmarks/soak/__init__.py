"""A whole competition on loopback, while its parts are killed and its services fail."""
