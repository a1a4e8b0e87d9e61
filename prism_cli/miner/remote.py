"""The miner's commands that send signed requests: `submit`, `retry` and `cancel`."""

import base64
import shlex
import sys
from typing import Annotated

import typer
from pydantic import BaseModel

from prism_cli import options
from prism_cli.output import JsonFlag, errors, print_json, say
from prism_core.errors import PrismError
from prism_core.submission import Json

app = typer.Typer()


class Slot(BaseModel):
    state: str
    admits: bool
    submission_id: str | None = None


class Cost(BaseModel):
    max_usd: float | None
    typical_usd: float | None

    def describe(self) -> str:
        if not self.max_usd:
            return "not known" if self.max_usd is None else "nothing"
        typical = "" if self.typical_usd is None else f"typically ${self.typical_usd:,.2f}, "
        return f"{typical}at most ${self.max_usd:,.2f}"


@app.command()
def submit(
    path: options.Zip,
    api: options.Api = options.LOCAL_API,
    wallet: options.Wallet = "default",
    hotkey: options.Hotkey = "default",
    wallet_path: options.WalletPath = options.WALLETS,
    key_file: options.KeyFile = None,
    provider: options.Provider = None,
    label: Annotated[str | None, typer.Option(help="A public name for the submission.")] = None,
    precheck: Annotated[
        bool,
        typer.Option(
            "--precheck", help="Only run the server's source and copy checks. Submit nothing."
        ),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before spending money.")] = False,
    json: JsonFlag = False,
) -> None:
    """Sign a ZIP with your hotkey and submit it.

    A hotkey has one slot, which is room for one submission. Use `check` and --precheck first.
    """
    from prism_cli.miner.client import Client
    from prism_cli.miner.keys import payer_headers, signing_key
    from prism_core.hotkeys import to_ss58
    from prism_core.intake import write_zip
    from prism_services.kit.check import read_bundle

    bundle = read_bundle(path)
    with Client(api) as client:
        to = client.status()
        key = signing_key(wallet_path, wallet, hotkey, key_file, may_make=to.profile == "dev")
        archive = base64.b64encode(write_zip(bundle)).decode()
        body: Json = {"miner_hotkey": key.hotkey, "zip_base64": archive, "label": label}
        say(f"Hotkey {to_ss58(key.hotkey)}, on the {to.profile} API at {client.url}", errors)
        slot = client.read(f"/v1/slots/{key.hotkey}", Slot)
        held = f", by {slot.submission_id}" if slot.submission_id and not slot.admits else ""
        say(f"Slot: {slot.state}{held}", errors)
        cost = client.read("/v1/cost", Cost)
        say(f"Cost: {cost.describe()}", errors)
        if precheck:
            _show_precheck(client.post("/v1/submissions/precheck", body, key, to, {}), json=json)
            return
        payer = payer_headers(to.compute, provider, may_ask=slot.admits and client.is_private)
        if payer and cost.max_usd and slot.admits and not yes and sys.stdin.isatty():
            typer.confirm("Rent a GPU at your own cost?", abort=True, err=True)
        answer = client.post("/v1/submissions", body, key, to, payer)
    _show_answer(answer, bundle.submission_id, client.url, json=json)


@app.command()
def retry(
    submission_id: options.Id,
    api: options.Api = options.LOCAL_API,
    wallet: options.Wallet = "default",
    hotkey: options.Hotkey = "default",
    wallet_path: options.WalletPath = options.WALLETS,
    key_file: options.KeyFile = None,
    provider: options.Provider = None,
    json: JsonFlag = False,
) -> None:
    """Queue a failed submission again.

    The provider key that came with the submission pays for the GPU, unless you set another.
    """
    from prism_cli.miner.client import Client
    from prism_cli.miner.keys import payer_headers, signing_key

    key = signing_key(wallet_path, wallet, hotkey, key_file)
    with Client(api) as client:
        to = client.status()
        payer = payer_headers(to.compute, provider, may_ask=provider is not None)
        answer = client.post(f"/v1/submissions/{submission_id}/retry", None, key, to, payer)
    _show_answer(answer, submission_id, client.url, json=json)


@app.command()
def cancel(
    submission_id: options.Id,
    api: options.Api = options.LOCAL_API,
    wallet: options.Wallet = "default",
    hotkey: options.Hotkey = "default",
    wallet_path: options.WalletPath = options.WALLETS,
    key_file: options.KeyFile = None,
    json: JsonFlag = False,
) -> None:
    """Stop a submission, and shut down the pod (the GPU machine) that was rented for it."""
    from prism_cli.miner.client import Client
    from prism_cli.miner.keys import signing_key

    key = signing_key(wallet_path, wallet, hotkey, key_file)
    with Client(api) as client:
        to = client.status()
        answer = client.post(f"/v1/submissions/{submission_id}/cancel", None, key, to, {})
    _show_answer(answer, submission_id, client.url, json=json)


def _show_precheck(answer: Json, *, json: bool) -> None:
    if json:
        print_json(answer)
    else:
        say(str(answer.get("message")))
        if isinstance(quota := answer.get("quota"), dict):
            say(f"Nothing was submitted. Prechecks left today: {quota.get('remaining')}")
    if answer.get("passes") is not True:
        raise PrismError("screening would reject it")


def _show_answer(answer: Json, submission_id: str, url: str, *, json: bool) -> None:
    known_as = answer.get("submission_status")
    if json:
        print_json(answer)
    elif known_as in ("rejected", "terminated"):
        say(str(answer.get("note")))
    else:
        watch = f"prism miner watch {submission_id} --api {shlex.quote(url)}"
        say(f"Status: {answer.get('status')}. Follow it with: {watch}")
    if known_as == "rejected":
        raise PrismError("this patch was rejected before, so nothing was queued")
