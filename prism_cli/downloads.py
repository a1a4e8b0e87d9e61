"""Downloads from an API that is not trusted, within limits on size and time."""

import json
import time
from collections.abc import Callable

import httpx

from prism_cli.miner.client import MAX_ERROR_CHARS, Client, Unavailable
from prism_core.errors import PrismError, Refusal

DOWNLOAD_S, BUSY_S, PAUSE_S = 900, 300, 5
MAX_ERROR_BYTES = 64 << 10


class Downloader(Client):
    def __init__(self, url: str, progress: Callable[[str], None]) -> None:
        super().__init__(url)
        self._progress = progress

    def fetch(self, path: str, limit: int) -> bytes:
        """Returns a body. It waits while the API is busy, and raises Refusal for any other 4xx."""
        for _ in range(BUSY_S // PAUSE_S):
            status, body = self._download(path, limit)
            if status == 200:
                return body
            if status != 429:
                break
            self._progress("waiting, as the API limits how much one address may download")
            time.sleep(PAUSE_S)
        try:
            error = json.loads(body)
            code, message = str(error["code"]), str(error["error"])[:MAX_ERROR_CHARS]
        except (ValueError, RecursionError, LookupError, TypeError):
            raise PrismError(
                f"{self.url}{path} answered {status}, and not as a PRISM API does"
            ) from None
        message = " ".join(message.split())
        if status == 429 or status >= 500:
            raise Unavailable(f"{self.url}{path} answered {status}: {message}")
        raise Refusal(code, message, status=status)

    def _download(self, path: str, limit: int) -> tuple[int, bytes]:
        body, end = bytearray(), time.monotonic() + DOWNLOAD_S
        try:
            # Raw bytes, so that no small answer can inflate to a large one.
            with self._http.stream("GET", path, headers={"Accept-Encoding": "identity"}) as answer:
                limit = limit if answer.status_code == 200 else MAX_ERROR_BYTES
                for piece in answer.iter_raw():
                    body += piece
                    if len(body) > limit or time.monotonic() > end:
                        raise PrismError(
                            f"{self.url}{path} sent over {limit:,} bytes, "
                            f"or took over {DOWNLOAD_S} s"
                        )
        except httpx.RequestError as error:
            raise Unavailable(f"cannot reach {self.url}: {error}") from None
        return answer.status_code, bytes(body)
