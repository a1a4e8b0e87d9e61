"""Turns every error into the body `{"error": message, "code": code}`."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from prism_core.errors import OperatorFault, Refusal

log = logging.getLogger(__name__)


class Error(BaseModel):
    error: str = Field(examples=["a hotkey has one slot, and this one's is held"])
    code: str = Field(examples=["submission_gated"])


ERRORS: dict[int | str, dict[str, Any]] = {
    429: {
        "model": Error,
        "description": "Too many requests, or the day's prechecks are spent.",
        "headers": {"Retry-After": {"description": "Seconds.", "schema": {"type": "integer"}}},
    },
    "4XX": {"model": Error, "description": "Refused. `code` says why."},
    503: {"model": Error, "description": "A fault on the operator's side. Nothing was spent."},
}


def envelope(status: int, code: str, message: str, /, **more: object) -> JSONResponse:
    printable = message.encode(errors="replace").decode()
    return JSONResponse({"error": printable, "code": code, **more}, status_code=status)


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    def refused(_: Request, refusal: Refusal) -> JSONResponse:
        return envelope(refusal.status, refusal.code, str(refusal), **refusal.more)

    @app.exception_handler(OperatorFault)
    def unavailable(_: Request, fault: OperatorFault) -> JSONResponse:
        log.error("%s", fault)  # it may name hosts and paths, which are not the miner's concern
        message = "A fault on the operator's side. Nothing was spent; try again later."
        return envelope(503, fault.code, message)

    @app.exception_handler(RequestValidationError)
    def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        problems = (f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        return envelope(400, "invalid_request", "; ".join(problems))

    @app.exception_handler(HTTPException)
    def unrouted(_: Request, error: HTTPException) -> JSONResponse:
        name = HTTPStatus(error.status_code).name.lower()
        code = "payload_too_large" if error.status_code == 413 else name
        response = envelope(error.status_code, code, error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    def broken(_: Request, error: Exception) -> JSONResponse:
        return envelope(500, "internal", "An internal error, which has been logged.")
