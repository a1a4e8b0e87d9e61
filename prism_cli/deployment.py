"""Commands for a deployment as a whole."""

from pathlib import Path
from typing import Annotated

import typer

from prism_cli.loading import load_platform
from prism_cli.output import JsonFlag, print_json, progress

app = typer.Typer()


@app.command()
def identity(json: JsonFlag = False) -> None:
    """Print the public key that signs leaves, and that miners sign their requests to."""
    from prism_core.hotkeys import to_ss58
    from prism_resources.platform import Platform
    from prism_resources.settings import load_settings

    # Only the key is needed, so a live deployment that is not yet whole can ask too.
    settings = load_settings()
    key = Platform(settings, partial=settings.challenge_sk_file is not None).signing_key.hotkey
    if json:
        print_json({"public_key": key, "ss58": to_ss58(key)})
    else:
        print(key)


@app.command()
def backup(out: Annotated[Path, typer.Argument(help="The tar file to make.")]) -> None:
    """Save the store and the home in one file. It holds answer keys and seeds: keep it secret.

    Dagster's history, the logs and the folders of running pods are left out.
    """
    from prism_services.backup import back_up

    with progress() as show:
        back_up(load_platform(), out, progress=show)
    print(f"Saved {out}, {out.stat().st_size:,} bytes.")


@app.command()
def restore(backup: Annotated[Path, typer.Argument(help="From `prism backup`.")]) -> None:
    """Restore a backup into a new home and an empty database, of either kind."""
    from prism_services.backup import restore

    platform = load_platform()
    with progress() as show:
        restore(platform, backup, progress=show)
    print(f"Restored into {platform.home}.")
