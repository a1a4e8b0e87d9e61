"""Calls Verda's API, its job endpoints and its task service. No error quotes a credential."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, Field, SecretStr, TypeAdapter, ValidationError

from prism_core.errors import OperatorFault
from prism_core.payer import VerdaPayer
from prism_resources.http import retry_after_s, tls_context
from prism_resources.settings import Settings

Shape = TypeVar("Shape")
LOOPBACK = ("127.0.0.1", "::1", "localhost")
TIMEOUT_S, TRANSFER_TIMEOUT_S = 30, 300
PIECE_BYTES = 1 << 20
MAX_JSON_BYTES = 4 << 20


class Declined(OperatorFault):
    """Verda answered with an error status."""

    def __init__(self, message: str, status: int, retry_after_s: float = 60) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after_s = retry_after_s

    @property
    def is_about_the_account(self) -> bool:
        codes = "unauthorized_request|insufficient_funds|forbidden_action"
        return self.status in (401, 402, 403) or re.search(codes, str(self)) is not None

    @property
    def is_sold_out(self) -> bool:
        return self.status in (429, 503) or "no available" in str(self).lower()


class GpuOffer(BaseModel):
    name: str
    size: int
    is_available: bool = False


class _Gpus(BaseModel):
    number_of_gpus: int


class ContainerType(BaseModel):
    model: str
    name: str
    gpu: _Gpus
    serverless_price: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """In US dollars an hour."""


class Named(BaseModel):
    name: str


class JobDeployment(BaseModel):
    endpoint_base_url: str
    compute: Named | None = None


class _Token(BaseModel):
    access_token: SecretStr


class _DeploymentStatus(BaseModel):
    status: str


class _JobStatus(BaseModel):
    status: str = Field(alias="Status")


class VerdaApi:
    """Raises Declined for a refusal, and OperatorFault where the answer is lost or unreadable."""

    def __init__(self, settings: Settings, payer: VerdaPayer) -> None:
        self._url = settings.verda_url.rstrip("/")
        self._tasks_url = settings.verda_tasks_url
        self._payer = payer
        self._token: SecretStr | None = None

    def offers(self) -> list[GpuOffer]:
        return _parse(list[GpuOffer], self._call("GET", "/serverless-compute-resources"))

    def container_types(self) -> list[ContainerType]:
        body = self._call("GET", "/container-types", params={"currency": "usd"})
        return _parse(list[ContainerType], body)

    def create(self, deployment: Mapping[str, object]) -> None:
        self._call("POST", "/job-deployments", json=deployment)

    def deployment(self, name: str) -> JobDeployment | None:
        with _unless_absent():
            return _parse(JobDeployment, self._call("GET", f"/job-deployments/{name}"))
        return None

    def deployment_status(self, name: str) -> str | None:
        with _unless_absent():
            body = self._call("GET", f"/job-deployments/{name}/status")
            return _parse(_DeploymentStatus, body).status
        return None

    def names(self) -> list[str]:
        return [each.name for each in _parse(list[Named], self._call("GET", "/job-deployments"))]

    def delete(self, name: str) -> None:
        with _unless_absent():
            # Without `timeout`, the answer waits up to a minute for the deletion.
            self._call("DELETE", f"/job-deployments/{name}", params={"timeout": 0})

    def post_job(self, endpoint: str, job_id: str, shipment: bytes) -> None:
        headers = {**self._job_headers(job_id), "Content-Type": "application/octet-stream"}
        url = f"{endpoint.rstrip('/')}/job"
        with self._open("POST", url, headers, content=shipment, timeout=TRANSFER_TIMEOUT_S):
            pass

    def job_status(self, endpoint: str, job_id: str) -> str | None:
        """Returns a job's status, or None if Verda knows no such job."""
        url = self._task_url(endpoint, "status")
        with _unless_absent(), self._open("GET", url, self._job_headers(job_id)) as response:
            return _parse(_JobStatus, _body(response)).status
        return None

    @contextlib.contextmanager
    def job_reply(self, endpoint: str, job_id: str) -> Iterator[Iterator[bytes]]:
        """Yields the container's reply in pieces. Raises Declined with 404 until there is one."""
        url, headers = self._task_url(endpoint, "result"), self._job_headers(job_id)
        with self._open("GET", url, headers, timeout=TRANSFER_TIMEOUT_S) as response:
            yield response.iter_raw(PIECE_BYTES)

    def _task_url(self, endpoint: str, route: str) -> str:
        """Returns `BASE/route/NAME` for the endpoint `BASE/NAME`, as Verda's SDK does."""
        if not (parts := re.fullmatch(r"(\w+://[^/?#]+[^?#]*)/(\w[\w.-]*)/*", endpoint)):
            raise OperatorFault(f"Verda's endpoint {endpoint[:200]!r} names no deployment")
        return f"{(self._tasks_url or parts[1]).rstrip('/')}/{route}/{parts[2]}"

    def _job_headers(self, job_id: str) -> dict[str, str]:
        return {**_bearer(self._payer.inference_key), "X-Inference-Id": job_id}

    def _call(self, method: str, path: str, **options: Any) -> bytes:
        is_fresh = self._token is None
        token = self._token = self._token or self._log_in()
        try:
            with self._open(method, self._url + path, _bearer(token), **options) as response:
                return _body(response)
        except Declined as declined:
            if declined.status != 401 or is_fresh:
                raise
        self._token = None  # it has expired
        return self._call(method, path, **options)

    def _log_in(self) -> SecretStr:
        grant = {
            "grant_type": "client_credentials",
            "client_id": self._payer.client_id.get_secret_value(),
            "client_secret": self._payer.client_secret.get_secret_value(),
        }
        try:
            with self._open("POST", f"{self._url}/oauth2/token", {}, json=grant) as response:
                return _parse(_Token, _body(response)).access_token
        except Declined as declined:
            if declined.status == 404:  # it must never read as "the deployment is gone"
                raise OperatorFault(f"{declined}; check PRISM_VERDA_URL") from None
            raise Declined(str(declined), 401) if declined.status == 400 else declined from None

    @contextlib.contextmanager
    def _open(
        self, method: str, address: str, headers: Mapping[str, str], **options: Any
    ) -> Iterator[httpx.Response]:
        try:
            url = httpx.URL(address)
            is_tls = url.scheme == "https"
            if not is_tls and url.host not in LOOPBACK:
                raise OperatorFault(f"Verda's keys go only over https, so not to {url.host!r}")
            with (
                httpx.Client(
                    verify=tls_context(),
                    trust_env=is_tls,  # a proxy could read plain HTTP
                    follow_redirects=False,
                    timeout=TIMEOUT_S,
                    headers={"Accept-Encoding": "identity"},
                ) as client,
                client.stream(method, url, headers=headers, **options) as response,
            ):
                if not response.is_success:
                    raise self._declined(response)
                yield response
        except (httpx.HTTPError, httpx.InvalidURL) as error:  # its text may quote a header
            raise OperatorFault(f"no answer from Verda: {type(error).__name__}") from None

    def _declined(self, response: httpx.Response) -> Declined:
        text = _body(response).decode(errors="replace")
        with contextlib.suppress(ValidationError):
            fields = TypeAdapter(dict[str, object]).validate_json(text)
            text = ": ".join(str(fields[key]) for key in ("code", "message") if key in fields)
        payer = self._payer
        secrets = (payer.client_id, payer.client_secret, payer.inference_key, self._token)
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            value = secret.get_secret_value()
            escaped = (json.dumps(value, ensure_ascii=each)[1:-1] for each in (True, False))
            for form in (*escaped, value):
                text = text.replace(form, "[hidden]")
        wait_s = retry_after_s(response.headers)
        return Declined(
            f"Verda answered {response.status_code} {' '.join(text.split())[:300]}".strip(),
            response.status_code,
            60 if wait_s is None else min(wait_s, 3600),
        )


def _bearer(key: SecretStr) -> dict[str, str]:
    if not re.fullmatch("[!-~]+", key.get_secret_value()):
        raise Declined("a Verda key holds characters that no key has", 401)
    return {"Authorization": f"Bearer {key.get_secret_value()}"}


def _body(response: httpx.Response) -> bytes:
    return next(response.iter_raw(MAX_JSON_BYTES), b"")


def _parse(shape: type[Shape], body: bytes) -> Shape:
    try:
        return TypeAdapter(shape).validate_json(body)
    except ValidationError:
        raise OperatorFault("Verda's answer is not in the form that it documents") from None


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except Declined as declined:
        if declined.status != 404:
            raise
