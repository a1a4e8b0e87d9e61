"""Reads the real chain through the Bittensor SDK."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from prism_core.errors import OperatorFault
from prism_core.metagraph import Metagraph, Participant

if TYPE_CHECKING:
    from bittensor.snapshot import Snapshot

TIMEOUT_S = 20
_PALLET = "SubtensorModule"
_NOBODY = "00" * 32

T = TypeVar("T")


class SubtensorChain:
    """Reads the newest finalised block, on a new connection each time and within `timeout_s`.

    An epoch's expected set of hotkeys is stored for good, so it must not come from a fork.
    """

    def __init__(self, endpoint: str, netuid: int, *, timeout_s: float = TIMEOUT_S) -> None:
        _check_endpoint(endpoint)
        self._endpoint = endpoint
        self._netuid = netuid
        self._timeout_s = timeout_s

    def epoch(self) -> int:
        return self._read(self._epoch_at)

    def metagraph(self) -> Metagraph:
        return self._read(self._metagraph_at)

    def welcome(self, hotkey: str) -> Participant | None:
        return None

    async def _epoch_at(self, state: "Snapshot") -> int:
        # A subnet that does not exist would read as being in epoch 0.
        if not await state.query((_PALLET, "NetworksAdded"), [self._netuid]):
            raise OperatorFault(f"the chain has no subnet {self._netuid}: check BASE_NETUID")
        return int(await state.query((_PALLET, "SubnetEpochIndex"), [self._netuid]))

    async def _metagraph_at(self, state: "Snapshot") -> Metagraph:
        epoch = await self._epoch_at(state)
        block = await state.query((_PALLET, "LastEpochBlock"), [self._netuid])
        participants = await self._participants_at(await state.at(block))
        if not participants:
            raise OperatorFault(
                f"subnet {self._netuid} had no hotkeys at block {block}, where epoch {epoch} began"
            )
        return Metagraph(epoch=epoch, block=block, participants=participants)

    async def _participants_at(self, state: "Snapshot") -> list[Participant]:
        """Reads the participants from the same storage that the gateway reads them from."""
        hotkeys = sorted(await state.query_map((_PALLET, "Keys"), [self._netuid]))
        owners = await state.query_batch((_PALLET, "Owner"), [[hotkey] for _, hotkey in hotkeys])
        return [
            Participant(uid=uid, hotkey=_hex(hotkey), coldkey=None if owner == _NOBODY else owner)
            for (uid, hotkey), owner in zip(hotkeys, map(_hex, owners), strict=True)
        ]

    def _read(self, read: Callable[["Snapshot"], Awaitable[T]]) -> T:
        """Runs a read on its own thread, so that a slow lookup or close cannot hold the caller."""
        answer: Future[T] = Future()
        threading.Thread(target=lambda: asyncio.run(self._ask(read, answer)), daemon=True).start()
        try:
            return answer.result(self._timeout_s)
        except OperatorFault:
            raise
        except TimeoutError:
            raise OperatorFault(f"the chain did not answer in {self._timeout_s:g} s") from None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".replace(self._endpoint, "the endpoint")
            raise OperatorFault(f"cannot read the chain: {cause}") from error

    async def _ask(self, read: Callable[["Snapshot"], Awaitable[T]], answer: Future[T]) -> None:
        from bittensor import Client

        client = Client(self._endpoint)
        try:
            async with asyncio.timeout(self._timeout_s):
                await client.connect()
                answer.set_result(await read(await client.at(await client.finalized_block())))
        except Exception as error:  # noqa: BLE001  the caller raises it
            answer.set_exception(error)
        finally:
            await client.close()


def _check_endpoint(endpoint: str) -> None:
    """Checks the SDK and the endpoint. Errors never quote the endpoint, which may hold a key."""
    try:
        from bittensor.settings import NETWORKS
        from websockets.exceptions import InvalidURI
        from websockets.uri import parse_uri
    except ImportError as error:
        raise OperatorFault(
            f"BASE_CHAIN_ENDPOINT needs the Bittensor SDK: install PRISM with its [chain] extra"
            f" ({error})"
        ) from None
    try:
        parse_uri(NETWORKS.get(endpoint, endpoint))
    except (InvalidURI, ValueError):
        raise OperatorFault(
            f"BASE_CHAIN_ENDPOINT must be a ws:// or wss:// URL, or one of {', '.join(NETWORKS)}"
        ) from None


def _hex(address: str) -> str:
    """Decodes an address. Unlike `parse_hotkey` it takes the zero key, which needs a leaf too."""
    from bittensor.sp_core import ss58_decode

    return bytes(ss58_decode(address)).hex()
