"""Calls Lium's HTTP API. The key is removed from every answer before anything reads it."""

import contextlib
import re
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import AliasChoices, BaseModel, Field, JsonValue, SecretStr, ValidationError

from prism_core.errors import OperatorFault
from prism_resources.compute.lium.offers import Offer
from prism_resources.http import retry_after_s, tls_context

TIMEOUT_S = 30.0
MAX_RETRY_AFTER_S = 7200
RUNNING = {"RUNNING", "RUNNING_SSH", "READY"}
DEAD = {
    "CREATION_FAILED", "FAILED", "ERROR", "STOPPED", "TERMINATED", "DELETED", "DELETING",
    "REMOVED", "CANCELLED", "BROKEN", "REBOOT_FAILED",
}  # fmt: skip

Row = TypeVar("Row", bound=BaseModel)


class LiumError(OperatorFault):
    """A failed call to Lium. `status` is None if no readable answer came."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        lium_code: str = "",
        replayed: bool = False,
        retry_after_s: float = 60,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.lium_code = lium_code
        self.replayed = replayed
        self.retry_after_s = retry_after_s

    @property
    def is_refusal(self) -> bool:
        """Whether this very call is known to have done nothing."""
        in_doubt = self.status in (408, 429) or self.lium_code == "idempotency_in_progress"
        return 400 <= (self.status or 0) < 500 and not in_doubt


class LiumPod(BaseModel):
    id: str
    pod_name: str | None = None
    status: str | None = None
    ssh_connect_cmd: str | None = None
    gpu_count: int | None = None
    price: float | None = Field(default=None, allow_inf_nan=False)

    @property
    def is_running(self) -> bool:
        return (self.status or "").upper() in RUNNING

    @property
    def is_dead(self) -> bool:
        return (self.status or "").upper() in DEAD


class Template(BaseModel):
    id: str
    docker_image: str | None = None
    docker_image_digest: str | None = None
    docker_credential_id: str | None = None


class _Rented(BaseModel):
    id: str = Field(min_length=1, validation_alias=AliasChoices("pod_id", "id"))


class _Key(BaseModel):
    public_key: str


class _Version(BaseModel):
    features: list[str] = []


class _Event(BaseModel):
    error: JsonValue = None
    reason: JsonValue = None
    detail: JsonValue = None


class LiumClient:
    """Every method raises LiumError."""

    def __init__(self, url: str, key: SecretStr) -> None:
        self._url = url.rstrip("/")
        self._key = key

    def honours_idempotency(self) -> bool:
        return "rent_idempotency" in _read(_Version, self._call("GET", "/version")).features

    def offers(self) -> list[Offer]:
        offers = []
        for row in self._list("/executors"):  # a filter on the count would hide split hosts
            with contextlib.suppress(ValidationError):  # one odd host must not hide the others
                offers.append(Offer.model_validate(row))
        return offers

    def register(self, public_key: str) -> None:
        known = [_read(_Key, row).public_key.split()[:2] for row in self._list("/ssh-keys")]
        if public_key.split()[:2] not in known:
            try:
                self._call("POST", "/ssh-keys", {"name": "prism", "public_key": public_key})
            except LiumError as error:
                if error.status != 409:  # another process was first
                    raise

    def templates(self) -> list[Template]:
        return [_read(Template, row) for row in self._list("/templates")]

    def create_template(self, body: dict[str, JsonValue]) -> str:
        return _read(Template, self._call("POST", "/templates", body)).id

    def rent(self, executor_id: str, body: dict[str, JsonValue], idempotency_key: str) -> str:
        path = f"/executors/{quote(executor_id, safe='')}/rent"
        return _read(_Rented, self._call("POST", path, body, idempotency_key)).id

    def pods(self) -> list[LiumPod]:
        return [_read(LiumPod, row) for row in self._list("/pods")]

    def last_event(self, provider_id: str) -> str:
        """Returns the text of a pod's last event, or an empty text if Lium gives none."""
        with contextlib.suppress(LiumError):
            for row in self._list(f"/pods/{quote(provider_id, safe='')}/events")[-1:]:
                return " ".join(str(text) for _, text in _read(_Event, row) if text)[:300]
        return ""

    def delete(self, provider_id: str) -> bool:
        """Deletes a pod. Returns False if Lium knows no such pod."""
        try:
            self._call("DELETE", f"/pods/{quote(provider_id, safe='')}")
        except LiumError as error:
            if error.status != 404:
                raise
            return False
        return True

    def _list(self, path: str) -> list[Any]:
        if not isinstance(rows := self._call("GET", path), list):
            raise LiumError(f"Lium's answer to GET {path} is not a list")
        return rows

    def _call(self, method: str, path: str, body: JsonValue = None, once: str | None = None) -> Any:
        key = self._key.get_secret_value()
        if not re.fullmatch("[!-~]+", key):
            raise LiumError("a Lium key is one token of printable ASCII", status=401)
        response: httpx.Response | str
        try:
            response = httpx.request(
                method,
                self._url + path,
                json=body,
                headers={"X-API-Key": key, **({"Idempotency-Key": once} if once else {})},
                timeout=TIMEOUT_S,
                follow_redirects=False,  # the key would travel
                verify=tls_context(),
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            response = type(error).__name__  # its text can quote what was sent or received
        if isinstance(response, str):
            raise LiumError(f"Lium did not answer {method} {path}: {response}")
        try:
            answer = _without(key, response.json())
        except ValueError:
            answer = _without(key, response.text)
        if not response.is_success:
            raise _error(f"{method} {path}", response, answer)
        return answer


def _without(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {_without(key, name): _without(key, each) for name, each in value.items()}
    if isinstance(value, list):
        return [_without(key, each) for each in value]
    return value.replace(key, "[key]") if isinstance(value, str) else value


def _read(kind: type[Row], row: Any) -> Row:
    try:
        return kind.model_validate(row)
    except ValidationError:
        raise LiumError(f"Lium sent an answer that cannot be read: {str(row)[:200]}") from None


def _error(call: str, response: httpx.Response, answer: Any) -> LiumError:
    code = ""
    if isinstance(answer, dict):
        told = answer["error"] if isinstance(answer.get("error"), dict) else answer
        code = str(told.get("code") or "")[:80]
        answer = told.get("message") or told.get("detail") or told.get("error") or ""
    text = " ".join(f"{code} {answer}".split())[:400]
    if (wait_s := retry_after_s(response.headers)) is None:
        hint = re.search(r"try again in ([0-9]+) second", text, re.IGNORECASE)
        wait_s = float(hint[1]) if hint else 60
    return LiumError(
        f"Lium answered {response.status_code} to {call}: {text}",
        status=response.status_code,
        lium_code=code,
        replayed=response.headers.get("Idempotent-Replayed", "").lower() == "true",
        retry_after_s=min(wait_s, MAX_RETRY_AFTER_S),
    )
