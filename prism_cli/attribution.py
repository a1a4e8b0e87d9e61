"""`prism attribution`."""

import base64
from pathlib import Path
from typing import Annotated

import typer

from prism_cli.loading import load_platform
from prism_cli.output import JsonFlag, print_json
from prism_core.errors import PrismError

app = typer.Typer()


@app.command()
def attribution(
    submission_id: Annotated[str, typer.Argument(metavar="ID", help="A submission id.")],
    reference: Annotated[
        str, typer.Option(metavar="NAME", help="transformer-pp or hybrid-delta.")
    ] = "transformer-pp",
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the two ZIPs go.")] = Path(),
    json: JsonFlag = False,
) -> None:
    """Write two ZIPs whose runs tell a submission's architecture from its kernels."""
    from prism_services.attribution import plan_attribution

    plan = plan_attribution(load_platform(), submission_id, reference=reference)
    paths = [out / f"{run.cell}-{run.run_id}.zip" for run in plan.runs]
    try:
        out.mkdir(parents=True, exist_ok=True)
        for run, path in zip(plan.runs, paths, strict=True):
            path.write_bytes(base64.b64decode(run.zip_base64))
    except OSError as error:
        raise PrismError(f"cannot write to {out}: {error.strerror}") from None
    if json:
        runs = [
            {**run.model_dump(exclude={"zip_base64"}), "path": path}
            for run, path in zip(plan.runs, paths, strict=True)
        ]
        print_json({**plan.model_dump(), "runs": runs})
    else:
        print(*paths, plan.note, "Run each with `prism miner run ZIP`.", sep="\n")
