"""The certificates that our HTTPS clients trust."""

import functools
import ssl

import httpx


@functools.cache
def tls_context() -> ssl.SSLContext:
    """Made once, because loading the certificates is slow."""
    return httpx.create_ssl_context()
