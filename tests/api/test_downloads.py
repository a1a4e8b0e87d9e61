"""No client holds more than its share of the downloads, or holds one by reading nothing."""

import asyncio

import pytest

from api.middleware import downloads
from api.middleware.downloads import Downloads
from prism_core.errors import Refusal
from tests.api.client import Client


def test_stalled_readers_get_half_the_places_and_then_lose_them(monkeypatch):
    monkeypatch.setattr(downloads, "SILENCE_S", 0.2)
    pool, preparing, most = Downloads(at_once=4), [], []

    async def app(scope, _receive, send):
        preparing.append(scope)
        await asyncio.sleep(0.01)
        most.append(len(preparing))
        preparing.pop()
        await send({"type": "http.response.start"})

    def download(address, *, stalls):
        return pool.serve(address, app, {}, None, lambda _: asyncio.sleep(60 * stalls))

    async def scene():
        stalled = [asyncio.create_task(download("a", stalls=True)) for _ in range(2)]
        await asyncio.sleep(0)
        with pytest.raises(Refusal, match="too many downloads"):
            await download("a", stalls=False)
        await download("b", stalls=False)
        await asyncio.wait_for(asyncio.gather(*stalled), 20)
        await download("a", stalls=False)

    asyncio.run(scene())
    assert most == [1] * 4


def test_downloads_have_an_allowance_of_their_own(make_platform):
    client = Client(make_platform(reads_per_minute=10))
    assert [client.get("/v1/epochs/7/record").status_code for _ in range(3)] == [404, 404, 429]
    assert client.get("/v1/rounds").status_code == 200
