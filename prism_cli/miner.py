"""Commands for miners. They need no extra."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def example(
    name: Annotated[str, typer.Argument(help="dense, hybrid or snooper.")],
    out: Annotated[Path, typer.Option(help="The ZIP to write.")],
) -> None:
    """Pack an example submission against this profile's pin."""
    from prism_core.intake import write_zip
    from prism_examples import example_bundle
    from prism_resources.settings import load_settings

    bundle = example_bundle(name, load_settings().recipe.automodel_pin_id)
    out.write_bytes(write_zip(bundle))
    print(f"Wrote {out}. Its submission id is {bundle.submission_id}.")
