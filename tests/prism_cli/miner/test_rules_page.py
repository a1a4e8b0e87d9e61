"""The rules page says what the settings say, and its commands work as they stand."""

import html
import re
import shlex

import httpx
import pytest
import typer

from prism_cli.main import app
from prism_cli.serving.http import serve_in_background
from prism_core.lifecycle import Status
from prism_core.recipe import LIVE
from prism_services.kit import check
from prism_services.runs.steps import reject
from tests.api.client import Client
from tests.api.pages_data import fill
from tests.api.test_pages import words

SITE = "https://example.org/challenge/prism"


def commands(page):
    blocks = re.findall('(?s)<pre class="command">(.*?)</pre>', page)
    return [
        shlex.split(line)
        for block in blocks
        for line in html.unescape(block).replace("\\\n", "").splitlines()
    ]


def parse(arguments):
    """Returns a command's options as the real CLI reads them, without running it."""
    command, context = typer.main.get_command(app), None
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command.make_context("prism", arguments, context).params


def as_live(platform, **changes):
    """The page reads only these, and a live platform would need a chain and a GPU."""
    platform.settings = platform.settings.model_copy(update={"profile": "live", **changes})
    platform.recipe = LIVE
    return Client(platform)


@pytest.mark.parametrize("profile", ["dev", "live"])
def test_the_real_cli_parses_every_command_and_each_names_the_site(make_platform, profile):
    fill(platform := make_platform(site_url=f"{SITE}/"))
    client = as_live(platform) if profile == "live" else Client(platform)
    shown = commands(client.get("/rules").text + client.get("/epochs/1").text)
    options = [parse(line[1:]) for line in shown if line[0] == "prism"]
    assert len(options) == 8 and {each["api"] for each in options if "api" in each} == {SITE}
    assert [each["epoch"] for each in options[-2:]] == [1, 1]
    assert any(each.get("key_file") for each in options) == (profile == "dev")


@pytest.mark.slow
def test_the_commands_enter_a_model_and_a_rejection_is_explained(miner, platform, monkeypatch):
    monkeypatch.setattr(check, "lacking_for_training", lambda: "torch")  # so no preflight trains
    with serve_in_background(platform) as url:
        for line in commands(httpx.get(f"{url}/rules", trust_env=False).text):
            if line[0] == "cd":
                monkeypatch.chdir(line[1])
            elif line[:2] == ["prism", "miner"] and line[2] != "run":
                submit, said = line[2:], miner(*line[2:]).out
        follow = shlex.split(said.partition("Follow it with: prism miner watch ")[2])
        said = miner("status", *follow).out
        assert "Status: queued, number 1" in said and "No score yet" in said
        with platform.store.write() as tx:
            assert tx.submissions.get(follow[0]).label == "my first model"
            tx.submissions.move(follow[0], Status.SIMILARITY)
            reject(tx, tx.submissions.get(follow[0]), {}, "a copy")
        for again in (submit, ["status", *follow], ["watch", *follow]):
            assert "The hotkey's one slot is spent" in miner(*again, fails=True).out


def test_the_rules_follow_the_settings(platform):
    page = words(Client(platform), "/rules")
    assert "The winner takes all" in page and "costs you nothing" in page and "within 0.5%" in page
    changes = {"scoring_mode": "bits_per_byte", "emission_mode": "top3", "loss_margin": 0.02}
    changes |= {"compute": ("lium",), "max_price_per_gpu_hour": 5.0, "pod_gpu_count": 4}
    page = words(as_live(platform, **changes), "/rules")
    for told in (
        "10 18 Training time 4 hours", "from 850,000,000 to 1,000,000,000 parameters",
        "less than 50% of the FLOPs", "1,000,000 / (1 + the sealed loss)", "within 2% of",
        "The best three are paid", "RTX 5090", "above $20.00 an hour", "at most $160.00",
    ):  # fmt: skip
        assert told in page
    changes = {"scoring_mode": "composite", "emission_mode": "sig", "loss_margin": 1.0}
    changes |= {"compute": ("lium", "verda"), "owner_arch_credit_bps": 9000}
    page = words(as_live(platform, **changes), "/rules")
    for told in (
        "eight groups",
        "A champion holds",
        "The score sets the order",
        "50% of the winner",
    ):
        assert told in page
    assert "your own Lium or Verda account" in page and "VERDA_CLIENT_ID" in page


def test_no_page_names_the_address_that_a_gateway_calls(make_platform):
    def shown(host, **settings):
        return Client(make_platform(**settings)).get("/rules", headers={"Host": host}).text

    assert "--api http://localhost:8092" in shown("localhost:8092")
    for page in (shown("inside:8092"), shown("localhost:8092", public_url="http://inside:8092")):
        assert ":8092" not in page and "set <code>PRISM_API_URL</code>" in page
