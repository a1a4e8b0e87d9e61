"""The miners. Each sends until it is answered, and sends again if its entry fails."""

import base64
import json
import random
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import httpx

from benchmarks.soak.recordings import FORGED, Recording
from benchmarks.soak.replay import CHOICE
from prism_core.intake import Bundle, write_zip
from prism_core.request_auth import sign_request
from prism_core.sr25519 import Keypair
from tests.fakes.verda import KEYS
from tests.support.mixers import invented
from tests.support.toys import toy

HABITS = (
    *["plain"] * 10, "twice", "twice", "bad zip", "bad zip", "two patches", "thief", "clone",
)  # fmt: skip
RARE_HABITS = {2: "liar", 3: "liar", 4: "wrong key", 5: "unlucky", 6: "wrong key", 7: "liar"}
"""By the miner's number. A liar's pod forges its results. An unlucky miner's pods are lost until
its entry fails."""
ON_LIUM = 1 / 8
VERDA = {f"X-Verda-{name.replace('_', '-')}": key for name, key in KEYS.items()}
PATH = "/v1/submissions"


@dataclass
class Miner:
    keypair: Keypair
    habit: str
    work: int
    """Seeds the code that makes its patch its own. A clone has its rival's."""
    recording: int
    model: str
    headers: dict[str, str]
    accepted: dict[str, Bundle] = field(default_factory=dict)
    resends: int = 0

    def bundle(self, variant: int = 0) -> Bundle:
        code = invented(self.work + variant).replace("invented", f"by_{self.keypair.hotkey[:8]}")
        return toy(self.model + code, {CHOICE: f"{self.recording}\n"})


class Crowd:
    def __init__(
        self,
        rng: random.Random,
        count: int,
        recordings: Sequence[Recording],
        *,
        url: str,
        receiver: str,
    ) -> None:
        self._client = httpx.Client(
            base_url=url,
            trust_env=False,
            timeout=120,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )
        self._receiver, self._stop = receiver, threading.Event()
        self.answers: Counter[str] = Counter()
        self.complaints: list[str] = []
        self.miners: list[Miner] = []
        for number in range(count):
            habit = RARE_HABITS.get(number, HABITS[number % len(HABITS)])
            work = self.miners[-len(HABITS) + 1].work if habit == "clone" else rng.getrandbits(40)
            on_lium = number == 2 or (rng.random() < ON_LIUM and number not in RARE_HABITS)
            headers = {"X-Lium-Api-Key": f"soak-key-{number}"} if on_lium else VERDA
            keypair = Keypair.from_key_file(rng.randbytes(32))
            choice = FORGED if habit == "liar" else rng.randrange(FORGED)
            model = recordings[choice].model
            self.miners.append(Miner(keypair, habit, work, choice, model, headers))

    def rush(self) -> None:
        """All at once."""
        with ThreadPoolExecutor(len(self.miners)) as pool:
            list(pool.map(self._enter, self.miners))

    def send_again(self, miner: Miner, submission_id: str) -> None:
        miner.resends += 1
        response = self._post(miner, write_zip(miner.accepted[submission_id]))
        if "pod_not_released" not in response.text:  # which the next look tries again
            self._expect(miner, [response.status_code], {200, 202})

    def browse(self, submission_id: str) -> None:
        for path in (PATH, f"{PATH}/{submission_id}", "/v1/status", "/v1/weights/latest"):
            try:
                status = self._client.get(path).status_code
            except httpx.TransportError:
                return
            if status == 500:
                self.complaints.append(f"GET {path} answered 500")

    def leave(self) -> None:
        self._stop.set()

    def _enter(self, miner: Miner) -> None:
        own = miner.bundle()
        if miner.habit == "bad zip":
            for broken in (b"not a ZIP", write_zip(own)[:-30]):
                self._expect(miner, [self._post(miner, broken).status_code], {400})
        if miner.habit == "thief":
            while not (stolen := list(self.miners[0].accepted.values())):
                if self._stop.wait(1):
                    return
            self._expect(miner, [self._submit(miner, stolen[0])], {409})
        at_once = {"twice": [own, own], "two patches": [own, miner.bundle(1)]}.get(
            miner.habit, [own]
        )
        with ThreadPoolExecutor(len(at_once)) as pool:
            statuses = sorted(pool.map(lambda bundle: self._submit(miner, bundle), at_once))
        if miner.habit == "two patches":
            self._expect(miner, [statuses.pop()], {409})
        self._expect(miner, statuses, {200, 202})

    def _expect(self, miner: Miner, statuses: Sequence[int], allowed: set[int]) -> None:
        if not allowed.issuperset(statuses):
            hotkey = miner.keypair.hotkey
            self.complaints.append(f"{hotkey} ({miner.habit}) got {statuses}, not {allowed}")

    def _submit(self, miner: Miner, bundle: Bundle) -> int:
        response = self._post(miner, write_zip(bundle))
        if response.is_success:
            miner.accepted[response.json()["submission_id"]] = bundle
        return response.status_code

    def _post(self, miner: Miner, archive: bytes) -> httpx.Response:
        fields = {"miner_hotkey": miner.keypair.hotkey}
        body = json.dumps({**fields, "zip_base64": base64.b64encode(archive).decode()}).encode()
        while not self._stop.is_set():
            now_ns, receiver = time.time_ns(), self._receiver
            signed = sign_request(
                miner.keypair, "POST", PATH, body, receiver=receiver, now_ns=now_ns
            )
            headers = signed | miner.headers
            if miner.habit == "wrong key" and not miner.resends:
                headers["X-Verda-client-secret"] = "mistyped"
            try:
                response = self._client.post(PATH, content=body, headers=headers)
            except httpx.TransportError:
                self.answers["none"] += 1
            else:
                self.answers[str(response.status_code)] += 1
                if response.status_code not in (429, 503):
                    return response
            self._stop.wait(random.uniform(2, 6))
        raise TimeoutError("the soak ended before a miner was answered")
