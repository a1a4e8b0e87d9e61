"""The miner's client for the API. It treats every answer as untrusted text."""

import ipaddress
import json
import time
from collections.abc import Mapping
from typing import Self, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from prism_cli.output import printable
from prism_core.errors import PrismError
from prism_core.hotkeys import parse_hotkey
from prism_core.request_auth import GATEWAY_PREFIX, sign_request
from prism_core.sr25519 import Keypair
from prism_core.submission import Json

TIMEOUT_S = 60
MAX_ERROR_CHARS = 2000
Answer = TypeVar("Answer", bound=BaseModel)


class Unavailable(PrismError):
    """The API is unreachable, faulty or busy, so the same request may succeed later."""


class ApiStatus(BaseModel):
    profile: str
    compute: list[str]
    public_key: str


class Client:
    """Calls one API. It follows no redirect, so keys go only to the URL that was given."""

    def __init__(self, url: str) -> None:
        try:
            base = httpx.URL(url.strip())
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host or base.userinfo or base.query:
            raise PrismError("--api takes a URL such as https://example.org/challenge/prism")
        is_local = _is_loopback(base.host)
        self.url = str(base).rstrip("/")
        self.is_private = is_local or base.scheme == "https"
        self._signed_prefix = GATEWAY_PREFIX if base.path.rstrip("/") == GATEWAY_PREFIX else ""
        # A proxy named in the environment would carry loopback traffic off the machine.
        self._http = httpx.Client(base_url=base, timeout=TIMEOUT_S, trust_env=not is_local)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def status(self) -> ApiStatus:
        return self.read("/v1/status", ApiStatus)

    def get(self, path: str) -> Json:
        return self._call("GET", path)

    def read(self, path: str, kind: type[Answer]) -> Answer:
        try:
            return kind.model_validate(self.get(path))
        except ValidationError:
            raise PrismError(f"{self.url} does not answer as a PRISM API does") from None

    def post(
        self, path: str, body: Json | None, key: Keypair, to: ApiStatus, payer: Mapping[str, str]
    ) -> Json:
        if payer and not self.is_private:
            raise PrismError(f"a provider's key is sent only over https, and not to {self.url}")
        content = b"" if body is None else json.dumps(body).encode()
        signed, receiver = self._signed_prefix + path, parse_hotkey(to.public_key)
        headers = sign_request(
            key, "POST", signed, content, receiver=receiver, now_ns=time.time_ns()
        )
        return self._call(
            "POST", path, content, {**headers, **payer, "Content-Type": "application/json"}
        )

    def _call(
        self, method: str, path: str, content: bytes = b"", headers: Mapping[str, str] = {}
    ) -> Json:
        try:
            response = self._http.request(method, path, content=content, headers=headers)
        except httpx.RequestError as error:
            raise Unavailable(printable(f"cannot reach {self.url}: {error}")) from None
        try:
            answer = response.json()
        except (ValueError, RecursionError):
            answer = None
        if response.is_success and isinstance(answer, dict):
            return answer
        status = response.status_code
        if isinstance(answer, dict) and "error" in answer:
            message = f"{answer['error']} ({status} {answer.get('code')})"
        else:
            message = f"{self.url}{path} answered {status}, and not as a PRISM API does"
        kind = Unavailable if status == 429 or status >= 500 else PrismError
        raise kind(printable(message[:MAX_ERROR_CHARS]).replace("\n", " "))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
