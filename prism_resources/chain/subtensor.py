"""Reads the real chain through the Bittensor SDK."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from prism_core.errors import OperatorFault
from prism_core.metagraph import Metagraph, Participant

if TYPE_CHECKING:
    from bittensor.snapshot import Snapshot

TIMEOUT_S, REST_S = 20, 300
_PALLET = "SubtensorModule"
_NOBODY = "00" * 32

T = TypeVar("T")


class SubtensorChain:
    """Reads the newest finalised block, on a new connection each time and within `timeout_s`.

    An epoch's expected set of hotkeys is stored for good, so it must not come from a fork.
    """

    def __init__(
        self,
        endpoint: str,
        netuid: int,
        *,
        others: Sequence[str] = (),
        timeout_s: float = TIMEOUT_S,
    ) -> None:
        self._resting_until = dict.fromkeys((endpoint, *others), 0.0)
        for each in self._resting_until:
            _check_endpoint(each)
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
        """Asks each endpoint in turn. One that has just failed comes last.

        The SDK's own fallback would not move on after a 429 or a 403, nor from a pruned node.
        """
        faults, now = [], time.monotonic()
        for endpoint in sorted(self._resting_until, key=lambda e: self._resting_until[e] > now):
            try:
                return self._read_from(endpoint, read)
            except OperatorFault as fault:
                self._resting_until[endpoint] = time.monotonic() + REST_S
                faults.append(fault)
        raise faults[0]

    def _read_from(self, endpoint: str, read: Callable[["Snapshot"], Awaitable[T]]) -> T:
        """Runs a read on its own thread, so that a slow lookup or close cannot hold the caller."""
        answer: Future[T] = Future()
        asking = self._ask(endpoint, read, answer)
        threading.Thread(target=asyncio.run, args=[asking], daemon=True).start()
        try:
            return answer.result(self._timeout_s)
        except OperatorFault:
            raise
        except TimeoutError:
            raise OperatorFault(f"the chain did not answer in {self._timeout_s:g} s") from None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".replace(endpoint, "the endpoint")
            raise OperatorFault(f"cannot read the chain: {cause}") from error

    async def _ask(
        self, endpoint: str, read: Callable[["Snapshot"], Awaitable[T]], answer: Future[T]
    ) -> None:
        from bittensor import Client

        client = Client(endpoint)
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
