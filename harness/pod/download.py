"""Fetches the corpus. Whatever its host answers, a failure here is of stage `dataset`."""

import hashlib
import http.client
import time
import urllib.error
import urllib.request
from pathlib import Path

from harness.pod import NotReady
from harness.pod.progress import Progress

ATTEMPTS = 6
SILENCE_S = 60
MAX_WAIT_S = 120
MAX_S = 3600
"""The limit on all attempts together. The heartbeat goes on, so nothing else would end them."""


def download(url: str, sha256: str, destination: Path, progress: Progress) -> None:
    partial, deadline = destination.with_suffix(".partial"), time.monotonic() + MAX_S
    for number in range(1, ATTEMPTS + 1):
        wait_s = 2**number
        try:
            if _save(url, partial, progress, deadline) == sha256:
                partial.replace(destination)
                return
            problem = "it was cut short, or is another file"
        except urllib.error.HTTPError as error:
            problem = f"its host answered {error.code}"
            if error.code < 500 and error.code not in (408, 429):
                break
            if (asked := error.headers.get("Retry-After", "")).isdecimal():
                wait_s = min(int(asked), MAX_WAIT_S)
        except (OSError, http.client.HTTPException) as error:
            problem = str(error)
        if number == ATTEMPTS or time.monotonic() > deadline:
            break
        progress.detail = f"waiting to download the corpus again: {problem}"
        time.sleep(wait_s)
    partial.unlink(missing_ok=True)
    raise NotReady("dataset", "download_failed", f"cannot download {url}: {problem}")


def _save(url: str, path: Path, progress: Progress, deadline: float) -> str:
    digest = hashlib.sha256()
    progress.detail = "downloading the corpus"
    with urllib.request.urlopen(url, timeout=SILENCE_S) as response, path.open("wb") as file:
        while data := response.read1(1 << 20):
            if time.monotonic() > deadline:
                raise TimeoutError(f"it took over {MAX_S} s")
            digest.update(data)
            file.write(data)
            progress.detail = f"downloading the corpus: {file.tell() >> 20} MiB"
    return digest.hexdigest()
