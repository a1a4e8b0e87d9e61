"""A Subtensor node on the loopback interface, with as much JSON-RPC as the real SDK needs."""

import contextlib
import hashlib
import json
import struct
import threading

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

NETUID = 541
PALLET = bytes.fromhex("658faa385070e074c85bf6b568cf0555")
BOOL, U8, U16, U64, BYTES_32, ACCOUNT, U16_PAIR, BYTES = range(8)
BLAKE2_128_CONCAT, IDENTITY = b"\x02", b"\x06"
ITEMS = {  # twox128 of the name, hashers, key type, value type, default
    "NetworksAdded": ("0e30450fc4d507a846032a7fa65d9a43", [IDENTITY], U16, BOOL, bytes(1)),
    "SubnetEpochIndex": ("4f101d7a30ae31c7ab3099206c5ae12b", [IDENTITY], U16, U64, bytes(8)),
    "LastEpochBlock": ("90010c37124c14146041452f9ffba0df", [IDENTITY], U16, U64, bytes(8)),
    "Keys": ("9f99a2ce711f3a31b2fc05604c93f179", [IDENTITY] * 2, U16_PAIR, ACCOUNT, bytes(32)),
    "Owner": ("eca6b7a1fdc9f689184ecb4f359c0518", [BLAKE2_128_CONCAT], ACCOUNT, ACCOUNT, bytes(32)),
    "TokenSymbol": ("1d2b1576e38a35d8562cbcdfc8db1277", [IDENTITY], U16, BYTES, bytes(1)),
}


class NodeError(Exception):
    """For `before` to raise: answered as a JSON-RPC error."""


class FakeNode:
    """Use as a context manager. `before(method)` runs ahead of each answer, and may block."""

    def __init__(self):
        self.blocks = [{}]
        self.unfinalised = 0
        self.pruned_below = 0
        self.calls = []
        self.before = lambda method: None
        self.hung_up = threading.Event()

    def __enter__(self):
        self._server = serve(self._talk, "127.0.0.1", 0)
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()

    def add_block(self, owners, *, epoch=None):
        """`owners` maps each hotkey, in order of uid, to its coldkey. `epoch` begins that epoch."""
        netuid = struct.pack("<H", NETUID)
        state = {k: v for k, v in self.blocks[-1].items() if not k.startswith(_key("Keys"))}
        state[_key("NetworksAdded", netuid)] = "0x01"
        state[_key("Keys", struct.pack("<HH", NETUID + 1, 0))] = "0x" + "ee" * 32
        if epoch is not None:
            for item, value in ("SubnetEpochIndex", epoch), ("LastEpochBlock", len(self.blocks)):
                state[_key(item, netuid)] = "0x" + struct.pack("<Q", value).hex()
        for uid, (hotkey, coldkey) in enumerate(owners.items()):
            state[_key("Keys", netuid + struct.pack("<H", uid))] = "0x" + hotkey
            if coldkey is not None:
                raw = bytes.fromhex(hotkey)
                hashed = hashlib.blake2b(raw, digest_size=16).digest()
                state[_key("Owner", hashed + raw)] = "0x" + coldkey
        self.blocks.append(state)

    def _talk(self, connection):
        with contextlib.suppress(ConnectionClosed):
            for text in connection:
                call = json.loads(text)
                self.calls.append(call["method"])
                try:
                    self.before(call["method"])
                    reply = {"result": self._answer(call["method"], call["params"])}
                except NodeError as error:
                    reply = {"error": {"code": 4003, "message": str(error)}}
                connection.send(json.dumps({"jsonrpc": "2.0", "id": call["id"], **reply}))
        self.hung_up.set()

    def _answer(self, method, params):
        match method, params:
            case "chain_getHead", []:
                return _hash(self._number(None))
            case "chain_getFinalizedHead", []:
                return _hash(self._number(None) - self.unfinalised)
            case "chain_getBlockHash", [number]:
                return _hash(number) if number < len(self.blocks) else None
            case "chain_getHeader", [at]:
                return {"number": hex(self._number(at)), "parentHash": _hash(self._number(at) - 1)}
            case "state_getRuntimeVersion", _:
                return {"specName": "node-subtensor", "specVersion": 1, "transactionVersion": 1}
            case "state_call", ["Metadata_metadata_at_version", *_]:
                return "0x00"
            case "state_getMetadata", _:
                return "0x" + _metadata().hex()
            case "state_getStorageAt", [key, at]:
                return self._state(at).get(key)
            case "state_getKeysPaged", [prefix, count, after, at]:
                keys = sorted(key for key in self._state(at) if key.startswith(prefix))
                return [key for key in keys if key > after][:count]
            case "state_queryStorageAt", [keys, at]:
                return [{"block": at, "changes": [[key, self._state(at).get(key)] for key in keys]}]
        raise NodeError(f"Method not found: {method}")

    def _number(self, block_hash):
        return len(self.blocks) - 1 if block_hash is None else int(block_hash, 16) - 1

    def _state(self, block_hash):
        if self._number(block_hash) < self.pruned_below:
            raise NodeError(f"State already discarded for {block_hash}")
        return self.blocks[self._number(block_hash)]


def _hash(number):
    return f"0x{number + 1:064x}"


def _key(item, suffix=b""):
    return f"0x{PALLET.hex()}{ITEMS[item][0]}{suffix.hex()}"


def _metadata():
    """Version 14 metadata in SCALE: the types, one pallet of storage maps, and no extrinsics."""
    none = b"\x00"
    definitions = {
        BOOL: b"\x05\x00",
        U8: b"\x05\x03",
        U16: b"\x05\x04",
        U64: b"\x05\x06",
        BYTES_32: b"\x03" + struct.pack("<I", 32) + _compact(U8),
        ACCOUNT: b"\x00" + _list([none + _compact(BYTES_32) + none * 2]),
        U16_PAIR: b"\x04" + _list([_compact(U16)] * 2),
        BYTES: b"\x02" + _compact(U8),
    }
    paths = {ACCOUNT: [_sized(part) for part in (b"sp_core", b"crypto", b"AccountId32")]}
    types = [
        _compact(number) + _list(paths.get(number, [])) + none + definition + none
        for number, definition in definitions.items()
    ]
    entries = [
        _sized(name.encode()) + b"\x01\x01" + _list(hashers) + _compact(key) + _compact(value)
        + _sized(default) + none
        for name, (_, hashers, key, value, default) in ITEMS.items()
    ]  # fmt: skip
    name = _sized(b"SubtensorModule")
    pallet = name + b"\x01" + name + _list(entries) + none * 4 + b"\x07"
    extrinsic = _compact(BYTES) + b"\x04" + none
    return b"meta\x0e" + _list(types) + _list([pallet]) + extrinsic + _compact(BOOL)


def _compact(number):
    return bytes([number << 2])


def _sized(data):
    return _compact(len(data)) + data


def _list(items):
    return _compact(len(items)) + b"".join(items)
