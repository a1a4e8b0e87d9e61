"""Our SSH key, and the keys that hosts are known by."""

import base64
import contextlib
import os
import tempfile
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from paramiko.pkey import UnknownKeyType

from prism_core.errors import OperatorFault


def new_private_key() -> str:
    encoding, layout = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
    key = Ed25519PrivateKey.generate()
    return key.private_bytes(encoding, layout, serialization.NoEncryption()).decode()


def load_private_key(key_file: Path) -> paramiko.PKey:
    try:
        return paramiko.PKey.from_path(key_file)
    except OSError as error:
        raise OperatorFault(f"cannot read the SSH key {key_file}: {error.strerror}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm, paramiko.SSHException):
        raise OperatorFault(f"{key_file} must be a private SSH key with no passphrase") from None


def public_key(key_file: Path) -> str:
    """As a line of `authorized_keys`."""
    return key_line(load_private_key(key_file))


def key_line(key: paramiko.PKey) -> str:
    return f"{key.get_name()} {key.get_base64()}"


def parse_host_key(line: str, source: str) -> str:
    """The line without its comment."""
    try:
        kind, data = line.split()[:2]
        return key_line(paramiko.PKey.from_type_string(kind, base64.b64decode(data)))
    except (ValueError, paramiko.SSHException, UnknownKeyType):
        raise OperatorFault(f"{source} must hold a public key, as `ssh-ed25519 AAAA...`") from None


def pin(path: Path, line: str) -> None:
    """Of two first contacts at once, the earlier stands."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".") as partial:
        print(line, file=partial, flush=True)
        with contextlib.suppress(FileExistsError):
            os.link(partial.name, path)
