"""Reads a miner's secrets: the hotkey that signs, and the provider's key that pays."""

import getpass
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from prism_cli.output import errors, say
from prism_core.errors import PrismError
from prism_core.intake.text import decode_saved
from prism_core.payer import read_payer
from prism_core.sr25519 import Keypair
from prism_core.wallet import OnlyAPhrase, is_encrypted, read_hotkey

PAYER_HEADERS = {
    "lium": {"LIUM_API_KEY": "x-lium-api-key"},
    "verda": {
        "VERDA_CLIENT_ID": "x-verda-client-id",
        "VERDA_CLIENT_SECRET": "x-verda-client-secret",
        "VERDA_INFERENCE_KEY": "x-verda-inference-key",
    },
}


def signing_key(
    wallets: Path, wallet: str, hotkey: str, key_file: Path | None, *, may_make: bool = False
) -> Keypair:
    path = (key_file or wallets / wallet / "hotkeys" / hotkey).expanduser()
    if key_file and may_make and not path.exists():
        path.touch(mode=0o600, exist_ok=False)
        path.write_text(Keypair.generate().mini_secret.hex())
        say(f"Made a new key in {path}.", errors)
    if not path.is_file():
        raise PrismError(
            f"there is no key at {path}. Name yours with --wallet, --hotkey and --wallet-path; "
            "for a dev API, `submit --key-file FILE` makes one"
        )
    content = path.read_bytes()
    try:
        if key_file and len(content) == 32:
            return Keypair(content)
        content = _decrypt_key(path, content) if is_encrypted(content) else content
        try:
            return read_hotkey(content)
        except OnlyAPhrase as why:
            return read_hotkey(_derive_key(content, why))
    except PrismError as error:
        raise PrismError(f"cannot sign with {path}: {error}") from None


def payer_headers(offered: Sequence[str], choice: str | None, *, may_ask: bool) -> dict[str, str]:
    """Returns the headers with the miner's keys for one `offered` provider, or no headers."""
    rented = [name for name in PAYER_HEADERS if name in offered]
    if choice is not None and choice not in rented:
        raise PrismError(f"this deployment rents nothing from {choice}")
    may_ask = may_ask and sys.stdin.isatty()
    known = [name for name in rented if any(map(os.environ.get, PAYER_HEADERS[name]))]
    candidates = [choice] if choice else known or (rented if may_ask else [])
    if len(candidates) > 1:
        raise PrismError("choose where to rent, with --provider lium or --provider verda")
    headers = {
        header: key.strip()
        for provider in candidates
        for variable, header in PAYER_HEADERS[provider].items()
        if (key := os.environ.get(variable) or (may_ask and getpass.getpass(f"{variable}: ")))
    }
    read_payer(headers)  # refuses a malformed key before httpx can quote it in an error
    return headers


def _decrypt_key(path: Path, content: bytes) -> bytes:
    try:
        from bittensor import keyfiles, sp_core
    except ModuleNotFoundError:
        raise PrismError("it is encrypted: install PRISM with its [chain] extra") from None
    password = sp_core.get_password_from_environment(keyfiles.Keyfile(path).env_var_name())
    try:
        password = password or getpass.getpass(f"Password for {path}: ")
        return bytes(sp_core.decrypt_keyfile_data(content, password))
    except (sp_core.KeyfileError, sp_core.WrongPasswordError, EOFError):
        raise PrismError("the password is wrong, or the file is damaged") from None


def _derive_key(content: bytes, why: OnlyAPhrase) -> bytes:
    """Returns the key file as the SDK would write it, with the seed that its phrase gives."""
    try:
        from bittensor import sp_core
    except ModuleNotFoundError:
        raise PrismError(f"{why}: install PRISM with its [chain] extra") from None
    try:
        key = sp_core.deserialize_keypair_from_keyfile_data(decode_saved(content).encode())
    except (sp_core.KeyfileError, ValueError):
        raise PrismError(
            "its secret phrase is mistyped, or not that of its `ss58Address`"
        ) from None
    return bytes(sp_core.serialized_keypair_to_keyfile_data(key))
