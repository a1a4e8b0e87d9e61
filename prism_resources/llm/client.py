"""Requests chat completions. Errors never quote the server, which may echo the prompt."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

import httpx
from pydantic import BaseModel, Field, SecretStr, ValidationError

from prism_core.errors import OperatorFault
from prism_core.lifecycle import LLM_INFRA
from prism_core.submission import Json
from prism_resources.http import TryAgain, retry_after_s, tls_context, with_retries

TIMEOUT_S = 120
WAITS_S: tuple[float, ...] = (1, 2, 4)
"""The wait before each retry."""
LONGEST_WAIT_S: float = 20
_CAUSES = {
    400: "the request was refused; check the model's name and context size",
    401: "the API key was refused",
    402: "the account is out of credit",
    403: "the request was forbidden or moderated",
    404: "there is no such model or path",
    429: "rate limited",
}


class Function(BaseModel):
    name: str
    arguments: str = "{}"


class ToolCall(BaseModel):
    id: str
    type: str = "function"
    function: Function


class ChatMessage(BaseModel):
    content: str | None = None
    tool_calls: list[ToolCall] | None = None


class _Choice(BaseModel):
    message: ChatMessage = ChatMessage()
    error: object = None


class _Usage(BaseModel):
    total_tokens: int = 0


class _Body(BaseModel):
    choices: list[_Choice] = Field(default_factory=list)
    usage: _Usage | None = None
    error: object = None


def fault(message: str) -> OperatorFault:
    """Returns a fault that may lie with this one patch, so that waiting would not mend it."""
    return OperatorFault(message, code=LLM_INFRA.name)


def _refusal(message: str, status: object) -> OperatorFault:
    is_about_the_service = isinstance(status, int) and status not in (400, 403, 413, 422)
    return OperatorFault(message) if is_about_the_service else fault(message)


@dataclass(frozen=True, kw_only=True)
class Chat:
    url: str = field(repr=False)
    api_key: SecretStr
    model: str

    def complete(self, messages: Sequence[Json], **options: object) -> tuple[ChatMessage, int]:
        """Returns the reply and the tokens that it cost. Raises OperatorFault."""
        sent = json.dumps({"model": self.model, "messages": messages, "temperature": 0, **options})
        response = self._post(sent)
        try:
            body = _Body.model_validate_json(response.content)
        except ValidationError:
            raise fault("the LLM service's answer is not a chat completion") from None
        if error := body.error or next((each.error for each in body.choices), None):
            code = error.get("code") if isinstance(error, dict) else None
            cause = _describe(code) if isinstance(code, int) else "no code"
            raise _refusal(f"the LLM service answered 200 with an error ({cause})", code)
        if not body.choices:
            raise fault("the LLM service's answer holds no reply")
        # A service that reports no usage must not lift the limit on tokens.
        tokens = body.usage.total_tokens if body.usage else 0
        return body.choices[0].message, tokens if tokens > 0 else len(sent) // 4

    def public(self, text: str, limit: int) -> str:
        """Makes the model's words safe to publish: one printable line, without the key."""
        text = text.replace(self.api_key.get_secret_value(), "[key]")
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:limit]

    def _post(self, sent: str) -> httpx.Response:
        key = self.api_key.get_secret_value()
        if not (key and key.isascii() and key.isprintable()):
            raise OperatorFault("the LLM API key must be one line of ASCII")
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        url = f"{self.url.rstrip('/')}/chat/completions"

        def send() -> httpx.Response:
            try:
                response = httpx.post(
                    url, content=sent, headers=headers, verify=tls_context(), timeout=TIMEOUT_S
                )
            except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
                raise OperatorFault("the LLM service's URL is malformed") from None
            except httpx.RequestError as error:
                raise TryAgain(type(error).__name__) from None
            cause = f"HTTP {_describe(response.status_code)}"
            if response.status_code in (408, 429) or response.is_server_error:
                raise TryAgain(cause, retry_after_s(response.headers))
            if response.status_code != httpx.codes.OK:
                raise _refusal(f"the LLM service answered {cause}", response.status_code)
            return response

        try:
            return with_retries(send, WAITS_S, LONGEST_WAIT_S)
        except TryAgain as last:
            message = f"the LLM service failed {len(WAITS_S) + 1} tries: {last}"
            raise OperatorFault(message) from None


def _describe(status: int) -> str:
    return f"{status}: {_CAUSES[status]}" if status in _CAUSES else str(status)
