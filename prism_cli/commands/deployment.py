"""Commands that get a host ready.

Commands for a deployment as a whole.
"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prism_cli.loading import load_platform
from prism_cli.output import JsonFlag, print_checks, print_json, progress, results
from prism_core.errors import PrismError

if TYPE_CHECKING:
    from harness.doctor.diagnosis import Finding
    from prism_resources.settings import Settings

app = typer.Typer()


@app.command()
def doctor(json: JsonFlag = False) -> None:
    """Prove each property of the jail on this host. Under `live`, also list all that is lacking."""
    from harness.doctor.diagnosis import diagnose
    from prism_resources.settings import load_settings

    settings = load_settings()
    runs_here = "local" in (*settings.compute, settings.audit_compute)
    with progress() as show:
        diagnosis = diagnose(show, gpus=settings.gpus_needed if runs_here else 0)
    second, (blockers, risks) = diagnosis.second, _lacking(settings)
    if json:
        print_json({**diagnosis.model_dump(), "blockers": blockers, "risks": risks})
    else:
        _print_findings(diagnosis.checks)
        if second:
            results.print(f"The second jail, {second.jail}:")
            _print_findings(second.checks)
        for kind, texts in (("Lacking", blockers), ("Risk", risks)):
            for text in texts:
                results.print(f"{kind}: {text}", soft_wrap=True)
    if not diagnosis.ok:
        failed = ", ".join(each.name for each in diagnosis.checks if each.status == "failed")
        as_pod = " except as a pod, in the second jail" if second and second.ok else ""
        raise PrismError(f"this host is not fit to run miner code{as_pod}; failed: {failed}")
    if blockers:
        raise PrismError(f"this deployment is not fit for live; things lacking: {len(blockers)}")


def _lacking(settings: "Settings") -> tuple[list[str], list[str]]:
    if settings.profile != "live":
        return [], []
    from prism_services.operations.readiness import blockers, risks

    return list(blockers(settings)), list(risks(settings))


def _print_findings(findings: "list[Finding]") -> None:
    print_checks(each.model_dump() for each in findings)
    for remedy in dict.fromkeys(each.remedy for each in findings if each.remedy):
        names = ", ".join(each.name for each in findings if each.remedy == remedy)
        results.print(f"To mend {names}: {remedy}\n", soft_wrap=True)


@app.command()
def pin(
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="URL|DIR|ARCHIVE",
            help="A git repository, or a .tar.gz or .zip file. Unset: the recipe's repository.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Unset: PRISM_AUTOMODEL_PIN_DIR, or else a folder in the home."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Stage the live recipe's AutoModel tree, or verify one that is already staged."""
    from prism_core.recipe import LIVE
    from prism_resources.home import Home
    from prism_resources.pin import stage_pin
    from prism_resources.settings import load_settings

    if out is None:
        settings = load_settings()
        out = settings.automodel_pin_dir
        if out is None:
            (home := Home(settings)).make()
            out = home.pins / LIVE.automodel_pin_id
    out = out.expanduser().resolve()
    with progress() as show:
        staged = stage_pin(LIVE, out, source=source, progress=show)
    pin_id, digest = LIVE.automodel_pin_id, LIVE.automodel_content_sha256
    if json:
        print_json({"pin_id": pin_id, "content_sha256": digest, "path": out, "staged": staged})
        return
    results.print(f"{'Staged' if staged else 'Verified'} {pin_id}, with tree hash {digest}.")
    results.print(f"export PRISM_AUTOMODEL_PIN_DIR={shlex.quote(str(out))}", soft_wrap=True)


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
    from prism_services.operations.backup import back_up

    with progress() as show:
        back_up(load_platform(), out, progress=show)
    print(f"Saved {out}, {out.stat().st_size:,} bytes.")


@app.command()
def restore(backup: Annotated[Path, typer.Argument(help="From `prism backup`.")]) -> None:
    """Restore a backup into a new home and an empty database, of either kind."""
    from prism_services.operations.backup import restore

    platform = load_platform()
    with progress() as show:
        restore(platform, backup, progress=show)
    print(f"Restored into {platform.home.root}.")
