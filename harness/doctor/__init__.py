"""Proves each property of the jail on this host, by trying it."""
