"""Every error leaves as `{"error": message, "code": code}`."""

import logging
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from prism_core.errors import OperatorFault, Refusal

log = logging.getLogger(__name__)


def _envelope(status: int, code: str, message: str, /, **more: object) -> JSONResponse:
    printable = message.encode(errors="replace").decode()
    return JSONResponse({"error": printable, "code": code, **more}, status_code=status)


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    def refused(_: Request, refusal: Refusal) -> JSONResponse:
        return _envelope(refusal.status, refusal.code, str(refusal), **refusal.more)

    @app.exception_handler(OperatorFault)
    def unavailable(_: Request, fault: OperatorFault) -> JSONResponse:
        log.error("%s", fault)  # it may name hosts and paths, which are not the miner's concern
        message = "A fault on the operator's side. Nothing was spent; try again later."
        return _envelope(503, fault.code, message)

    @app.exception_handler(RequestValidationError)
    def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        problems = (f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        return _envelope(400, "invalid_request", "; ".join(problems))

    @app.exception_handler(HTTPException)
    def unrouted(_: Request, error: HTTPException) -> JSONResponse:
        response = _envelope(
            error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail
        )
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    def broken(_: Request, error: Exception) -> JSONResponse:
        return _envelope(500, "internal", "An internal error, which has been logged.")
