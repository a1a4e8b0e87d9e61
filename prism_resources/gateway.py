"""Talks to the gateway, which collects every challenge's leaves and seals the epoch.

`Gateway` posts PRISM's leaves, and `Registry` tells the gateway where PRISM's API is served.
"""

import contextlib
import hashlib
import logging
import threading
import time
import uuid
from pathlib import Path

import httpx

from prism_core.errors import OperatorFault
from prism_core.leaves import CHALLENGE_ID, Leaf
from prism_resources.files import read_secret, write_file
from prism_resources.http import TryAgain, with_retries

TIMEOUT_S = 30
WAITS_S = (0.05, 0.1, 0.15)
_STORED = (httpx.codes.ACCEPTED, httpx.codes.CONFLICT)  # a conflict: it has this very leaf already
_NOT_JUDGED = (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)
_QUOTED_CHARS = 200
REGISTER_TIMEOUT_S = 10
FIRST_PAUSE_S = 1
REPEAT_S = 60
"""How often to register again, because a redeployed gateway silently forgets its registry."""
STALE_S = 5 * REPEAT_S
"""A URL is given up once no process of this home has tried to register it for so long."""

log = logging.getLogger(__name__)


class LeafRefused(OperatorFault):
    """The gateway has judged this leaf, so sending it again soon would change nothing."""


class Gateway:
    """Posts leaves over one connection, which is opened when first needed."""

    def __init__(self, url: str, *, timeout_s: float = TIMEOUT_S) -> None:
        self._client = httpx.Client(
            base_url=_parse_url(url), timeout=timeout_s, follow_redirects=False
        )

    def post(self, leaf: Leaf) -> None:
        """Returns once the gateway holds the leaf, or raises OperatorFault. Safe to repeat."""
        name = f"the leaf of {leaf.hotkey} for epoch {leaf.epoch}"

        def send() -> None:
            try:
                response = self._client.post("/v1/weights/raw", json=leaf.gateway_body())
            except httpx.RequestError as error:
                raise TryAgain(f"{type(error).__name__}: {error}") from None
            if response.is_server_error:
                raise TryAgain(_describe(response))
            if response.status_code not in _STORED:
                is_final = response.is_client_error and response.status_code not in _NOT_JUDGED
                kind = LeafRefused if is_final else OperatorFault
                raise kind(f"the gateway refused {name}: {_describe(response)}")

        try:
            with_retries(send, WAITS_S, max(WAITS_S))
        except TryAgain as last:
            message = f"the gateway did not take {name} in {1 + len(WAITS_S)} tries: {last}"
            raise OperatorFault(message) from None

    def close(self) -> None:
        self._client.close()


def _parse_url(text: str) -> httpx.URL:
    """Parses the gateway's URL. Errors never quote the text, as it may hold a password."""
    malformed = OperatorFault(
        "BASE_CHALLENGE_GATEWAY_ENDPOINT must be dry-run, or a URL like http(s)://host[:port][/path]"
    )
    try:
        url = httpx.URL(text)
        host = url.host.encode("idna")
    except (httpx.InvalidURL, UnicodeError):
        raise malformed from None
    has_host = host and b"%" not in host  # httpx escapes what no name can hold
    has_port = url.port is None or 0 < url.port < 1 << 16
    if not (url.scheme in ("http", "https") and has_host and has_port) or url.query or url.fragment:
        raise malformed
    return url


def _describe(response: httpx.Response) -> str:
    said = " ".join(response.text.split())[:_QUOTED_CHARS]
    return f"HTTP {response.status_code} {response.reason_phrase} {said}".rstrip()


class Registry:
    """Keeps this API in the gateway's round robin, and takes its former URLs out.

    The folder `notes` has two files for each URL that this home has registered. `.url` is written
    at each try, which shows that a process still serves it. `.id` holds the id that the gateway
    gave the entry, and no entry is deleted by any other id.
    """

    def __init__(self, url: str, *, public_url: str, token_file: Path | None, notes: Path) -> None:
        try:
            self._url = httpx.URL(url)
            self._url.host.encode("idna")
        except (httpx.InvalidURL, UnicodeError):
            raise OperatorFault("PRISM_GATEWAY_REGISTER_URL is not a well-formed URL") from None
        self._public_url, self._token_file = public_url.rstrip("/"), token_file
        self._note = notes / f"{hashlib.sha256(self._public_url.encode()).hexdigest()[:32]}.url"
        self._token()  # an unreadable file fails now, and not in the background
        self._client = httpx.Client(timeout=REGISTER_TIMEOUT_S, follow_redirects=False)

    def register(self) -> None:
        """Registers this API. Raises OperatorFault unless the gateway then has the entry."""
        self._write_note(self._note, self._public_url)
        body = {"challenge_id": CHALLENGE_ID, "base_url": self._public_url, "weight": 1}
        response = self._send("POST", self._url, body, or_status=httpx.codes.CONFLICT)
        if response.is_success:
            # Only a UUID is kept. A counter could name another's entry after a redeploy.
            with contextlib.suppress(ValueError, LookupError, TypeError):
                uuid.UUID(entry_id := str(response.json()["id"]))
                self._write_note(self._note.with_suffix(".id"), entry_id)

    def delete_stale_entries(self) -> None:
        """Deletes the entries that this home made for URLs which it no longer serves."""
        for note in self._note.parent.glob("*.url"):
            with contextlib.suppress(FileNotFoundError):  # another process was first
                if note != self._note and time.time() - note.stat().st_mtime > STALE_S:
                    self._delete(note)

    def _delete(self, note: Path) -> None:
        former, id_note = note.read_text(), note.with_suffix(".id")
        if id_note.exists():
            url = self._url.copy_with(path=f"{self._url.path.rstrip('/')}/{id_note.read_text()}")
            self._send("DELETE", url, None, or_status=httpx.codes.NOT_FOUND)
            log.info("the gateway no longer routes to our former URL %s", former)
        else:
            log.warning("the gateway may still route to %s; delete that entry by hand", former)
        note.unlink()
        id_note.unlink(missing_ok=True)

    def _write_note(self, path: Path, text: str) -> None:
        try:
            write_file(path, text.encode())
        except OSError as error:  # a full disk must not take the API off the gateway
            log.warning("cannot write %s: %s", path, error.strerror)

    def _send(self, method: str, url: httpx.URL, body: object, *, or_status: int) -> httpx.Response:
        """Returns an answer that is a success or has `or_status`, or raises OperatorFault."""
        headers = {"Authorization": f"Bearer {token}"} if (token := self._token()) else {}
        try:
            response = self._client.request(method, url, json=body, headers=headers)
        except httpx.RequestError as error:
            raise OperatorFault(f"{type(error).__name__}: {error}") from None
        if not response.is_success and response.status_code != or_status:
            said = response.text.replace(token, "[token]") if token else response.text
            raise OperatorFault(f"HTTP {response.status_code} {said[:_QUOTED_CHARS]}".strip())
        return response

    def keep_registered(self, stop: threading.Event) -> None:
        """Registers repeatedly until `stop` is set, even after a refusal, which may be mended."""
        pause_s, is_registered = FIRST_PAUSE_S, False
        while True:
            try:
                self.register()
            except OperatorFault as fault:
                log.warning("not registered with the gateway, next try in %s s: %s", pause_s, fault)
                wait_s, pause_s, is_registered = pause_s, min(2 * pause_s, REPEAT_S), False
            else:
                if not is_registered:
                    log.info("registered with the gateway as %s", self._public_url)
                wait_s, pause_s, is_registered = REPEAT_S, FIRST_PAUSE_S, True
                try:
                    self.delete_stale_entries()
                except (OperatorFault, OSError) as fault:
                    log.warning("a former URL is still in the gateway's registry: %s", fault)
            if stop.wait(wait_s):
                return

    def _token(self) -> str | None:
        """Reads the token each time, so that it can be replaced without a restart."""
        return read_secret(self._token_file).get_secret_value() if self._token_file else None
