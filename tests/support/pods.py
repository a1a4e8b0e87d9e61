"""A provider in memory, for tests of what the master does with each answer. It trains nothing."""

import shutil
from collections import Counter

from prism_core.errors import OperatorFault
from prism_core.payer import LiumPayer
from prism_core.submission import Rental
from prism_resources.clock import now_ms
from prism_resources.compute import Compute, PodState

PAYER = LiumPayer(api_key="a-miner-key")
RENTING = {"compute": "lium", "lium_url": "http://127.0.0.1:9", "pod_poll_s": 1e-6}


class Pods(Compute):
    """`faults` holds an exception for any method to raise. `files` is every pod's run folder."""

    name = "lium"

    def __init__(self, files=None):
        self.files = files
        self.live, self.rentals, self.started = set(), {}, set()
        self.rents = Counter()
        self.faults = {}
        self.machine = PodState("done", "ready")
        self.state = PodState("done", "") if files else PodState("running", "step 3")

    def serve(self, platform):
        platform.compute.rented = lambda payer: self
        return self

    def meet(self, method, pod_id):
        if method in self.faults:
            raise self.faults[method]

    def rent(self, pod_id):
        self.meet("rent", pod_id)
        if pod_id not in self.live:
            self.live.add(pod_id)
            self.rents[pod_id] += 1
            self.rentals[pod_id] = Rental(
                provider_pod_id="p", gpu="B200", gpu_count=1, usd_per_hour=5.5, image="i",
                rented_at_ms=now_ms() - 7_200_000,
            )  # fmt: skip

    def boot(self, pod_id):
        self.meet("boot", pod_id)
        return self.machine

    def rental(self, pod_id):
        return self.rentals.get(pod_id)

    def provide(self, pod_id, inputs):
        self.meet("provide", pod_id)

    def put_exam(self, pod_id, exam):
        self.meet("put_exam", pod_id)

    def start(self, pod_id, phase):
        self.meet("start", pod_id)
        self.started.add((pod_id, phase))

    def poll(self, pod_id, phase):
        self.meet("poll", pod_id)
        if (pod_id, phase) not in self.started:
            raise OperatorFault("polled before it was started")
        return self.state if pod_id in self.live else PodState.lost("the pod is gone")

    def fetch(self, pod_id, name, destination, *, max_bytes=None):
        self.meet("fetch", pod_id)
        is_there = pod_id in self.live and self.files is not None and (self.files / name).exists()
        return bool(is_there and shutil.copyfile(self.files / name, destination))

    def release(self, pod_id):
        self.meet("release", pod_id)
        self.live.discard(pod_id)

    def pods(self):
        return sorted(self.live)
