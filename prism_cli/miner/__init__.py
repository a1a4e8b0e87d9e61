"""The miner's commands, which need an extra only to run a model. Read `local.py` first."""

from pathlib import Path
from typing import Annotated

import typer

from prism_cli.loading import load_settings
from prism_cli.miner import compare, local, remote, watching

app = typer.Typer()
kit = typer.Typer(
    help="Build, check, submit and follow a model. Start with `init`.", no_args_is_help=True
)
for commands in (local, compare, remote, watching):
    kit.add_typer(commands.app)
app.add_typer(kit, name="miner")


@app.command()
def example(
    name: Annotated[str, typer.Argument(help="dense, hybrid, snooper or table.")],
    out: Annotated[Path, typer.Option(help="The ZIP to write.")],
) -> None:
    """Write one of the example submissions as a ZIP, ready to check or submit."""
    from prism_core.intake import write_zip
    from prism_examples import example_bundle

    bundle = example_bundle(name, load_settings().recipe.automodel_pin_id)
    out.write_bytes(write_zip(bundle))
    print(f"Wrote {out}. Its submission id is {bundle.submission_id}.")
