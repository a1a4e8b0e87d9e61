"""The arguments and options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from prism_core.errors import PrismError

LOCAL_API = "http://127.0.0.1:8092"
WALLETS = Path("~/.bittensor/wallets")


def split_groups(groups: str | None) -> list[str] | None:
    return None if groups is None else [name.strip().lower() for name in groups.split(",")]


def _submission_id(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", digits := text.strip().lower()):
        raise PrismError("a submission's id is the 64 hex digits that `pack` and `submit` print")
    return digits


Zip = Annotated[Path, typer.Argument(metavar="ZIP", help="The ZIP from `prism miner pack`.")]
Id = Annotated[
    str,
    typer.Argument(
        metavar="ID", callback=_submission_id, help="The submission id that `submit` printed."
    ),
]
SubmissionId = Annotated[str, typer.Argument(metavar="ID", help="A submission id.")]
Api = Annotated[
    str, typer.Option(envvar="PRISM_API_URL", help="The API's URL, with any gateway prefix.")
]
Wallet = Annotated[str, typer.Option(help="The Bittensor wallet's name.")]
Hotkey = Annotated[str, typer.Option(help="The name of the hotkey, the wallet's signing key.")]
WalletPath = Annotated[Path, typer.Option(help="The folder of wallets.")]
KeyFile = Annotated[
    Path | None,
    typer.Option(
        help="A file with a hex key, instead of a wallet. On a dev API, `submit` creates it."
    ),
]
Provider = Annotated[
    Literal["lium", "verda"] | None,
    typer.Option(
        help="Where to rent the GPU, if there is a choice. Set LIUM_API_KEY, or "
        "VERDA_CLIENT_ID, VERDA_CLIENT_SECRET and VERDA_INFERENCE_KEY."
    ),
]
NoJail = Annotated[
    bool,
    typer.Option(
        "--no-jail", help="Run outside the jail (the sandbox). Only for your own code, in dev."
    ),
]
Steps = Annotated[int | None, typer.Option(min=1, help="End training after this many batches.")]
Keep = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Keep the logs, the checkpoint and the raw results here."),
]
