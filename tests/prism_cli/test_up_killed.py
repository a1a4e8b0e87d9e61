"""The whole path on a rented pod, while the provider, the pod and the control plane all fail."""

import base64
import contextlib
import re
import threading

import pytest

from prism_core.sr25519 import Keypair
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from tests.conftest import QUICK
from tests.fakes.lium import KEY, RENT, FakeLium
from tests.support.pipeline import latest_run
from tests.support.toys import toy
from tests.support.up import Up

pytestmark = pytest.mark.slow
ANNOUNCES = "def train(model, ctx):\n    print('training begins')\n    fit(model, ctx)"
EVERY_RUN = """{ runsOrError { ... on Runs { results {
    jobName runConfigYaml tags { key value }
    eventConnection { events { ... on MessageEvent { message } } }
} } } }"""


def contents(folder):
    found = {}
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            found |= {str(path): path.read_bytes()} if path.is_file() else {}
    return found


@pytest.mark.timeout(1200)
@pytest.mark.long
def test_it_ends_correctly_is_trained_once_on_each_pod_and_leaks_no_pod_or_key(
    tmp_path, dev_corpus
):
    settings = {**QUICK, "dataset_path": dev_corpus, "dev_epoch_seconds": 3600, "pod_poll_s": 0.5}
    with FakeLium(tmp_path / "lium") as lium, Up(tmp_path, **settings, **lium.settings()) as up:
        up.wait_until_ready()
        entry = up.post(Keypair.generate(), toy(ANNOUNCES), {"X-Lium-Api-Key": KEY})
        platform = Platform(Settings(home=up.home))
        places = {}

        def restart():
            up.kill()
            up.start()

        def reach(state, run_id):
            def is_there():
                run = latest_run(platform, entry)
                return run and (run.id, run.state) == (run_id, state) and run

            return up.wait_for(f"run {run_id} {state}", is_there)

        @contextlib.contextmanager
        def held_at(hook, route):
            """Keeps the provider's answer back, so that the kill comes in the middle of a call."""
            reached, freed = threading.Event(), threading.Event()
            setattr(lium, hook, lambda r: re.match(route, r) and (reached.set(), freed.wait()))
            up.wait_for(route, reached.is_set)
            yield
            setattr(lium, hook, lambda _: None)
            freed.set()

        restart()  # queued
        with held_at("after", RENT):
            restart()  # provisioning, with a pod that the master has not heard of
        first = reach("training", 1)
        lium.lose_rent_answer()
        lium.kill(first.pod_id)

        second = reach("training", 2)
        lium.drop_links(second.pod_id)
        detail = f"/v1/submissions/{entry}"
        up.wait_until_ready()
        up.wait_for("running", lambda: up.get(detail)["submission"]["status"] == "running")
        restart()
        reach("examining", 2)
        places |= contents(lium.pod(second.pod_id).folder)
        assert any(name.endswith("order.json") for name in places)
        restart()
        with held_at("before", "DELETE"):
            restart()  # scoring, with the pod still there

        up.wait_until_ready()
        up.wait_for("its end", lambda: up.get(detail)["submission"]["status"] == "terminated")
        up.wait_for("the key's deletion", lambda: platform.vault.ids() == [])
        assert up.get(detail)["submission"]["score"]["value"] > 0
        assert ([pod.name for pod in lium.rents], lium.pods()) == (
            [first.pod_id, second.pod_id],
            [],
        )
        log = (up.home / "evidence" / entry / "run-2" / "train.log").read_text()
        assert log.count("training begins") == 1
        assert latest_run(platform, entry).cost_usd > 0
        assert any("training begins" in each["line"] for each in up.get(f"{detail}/logs")["logs"])

        graphql = up.client.post(f"{up.ui_url}/graphql", json={"query": EVERY_RUN}).content
        assert second.pod_id.encode()[6:18] in graphql
        places |= {**contents(up.home), "GraphQL": graphql, "the API": b"".join(up.answers)}
        for form in (KEY.encode(), base64.b64encode(KEY.encode()), KEY.encode().hex().encode()):
            assert [place for place, content in places.items() if form in content] == []
        platform.store.close()
