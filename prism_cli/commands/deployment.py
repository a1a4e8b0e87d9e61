"""The commands that check and prepare a deployment, back it up, restore it and prune it."""

import dataclasses
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from prism_cli import output
from prism_cli.loading import load_platform, load_settings
from prism_cli.options import Keep, Steps
from prism_core.errors import PrismError

if TYPE_CHECKING:
    from harness.doctor.diagnosis import Finding
    from prism_services.operations.health import Vitals

app = typer.Typer()


@app.command()
def doctor(json: output.JsonFlag = False) -> None:
    """Check that this machine can run miners' code safely in the jail (the sandbox).

    Where PRISM has run, also show when each of its duties last succeeded, and the free disk. With
    PRISM_PROFILE=live, also list the settings and files that the deployment still needs.
    """
    from harness.doctor.diagnosis import diagnose
    from prism_resources.home import Home
    from prism_services.operations.health import vitals_of

    settings = load_settings()
    runs_here = "local" in (*settings.compute, settings.audit_backend)
    with output.progress() as show:
        diagnosis = diagnose(show, gpus=settings.gpus_needed if runs_here else 0)
    seccomp, blockers, risks = diagnosis.second, [], []
    if settings.profile == "live":
        from prism_services.operations import readiness

        blockers, risks = list(readiness.blockers(settings)), list(readiness.risks(settings))
    vitals = vitals_of(home) if (home := Home(settings)).duties.exists() else None
    if json:
        found = {"blockers": blockers, "risks": risks, "health": vitals and vitals.model_dump()}
        output.print_json(diagnosis.model_dump() | found)
    else:
        _print_findings(diagnosis.checks)
        if seccomp:
            output.results.print(f"The {seccomp.jail} jail:")
            _print_findings(seccomp.checks)
        if vitals:
            _print_vitals(vitals)
        for kind, texts in (("Lacking", blockers), ("Risk", risks)):
            for text in texts:
                output.results.print(f"{kind}: {text}", soft_wrap=True)
    if not diagnosis.ok:
        failed = ", ".join(each.name for each in diagnosis.checks if each.status == "failed")
        as_pod = ", except as a pod in the seccomp jail" if seccomp and seccomp.ok else ""
        raise PrismError(
            f"this host cannot run miner code safely{as_pod}. Checks that failed: {failed}"
        )
    if blockers:
        raise PrismError(
            f"this deployment is not ready for live: it lacks the {len(blockers)} thing(s) above"
        )


def _print_findings(findings: "list[Finding]") -> None:
    output.print_checks(each.model_dump() for each in findings)
    for remedy in dict.fromkeys(each.remedy for each in findings if each.remedy):
        names = ", ".join(each.name for each in findings if each.remedy == remedy)
        output.results.print(f"To fix {names}: {remedy}\n", soft_wrap=True)


def _print_vitals(vitals: "Vitals") -> None:
    rows = (
        (
            name,
            "never" if duty.age_s is None else f"{duty.age_s / 60:,.0f} min ago",
            f"{duty.limit_s / 60:,.0f} min",
            "late" if duty.is_late else "ok",
        )
        for name, duty in vitals.duties.items()
    )
    output.print_table(("Duty", "Last success", "Limit", "Result"), rows)
    output.say(f"{vitals.free_disk_bytes / 1e9:,.1f} GB of disk are free.")


@app.command()
def pin(
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="URL|DIR|ARCHIVE",
            help="A git repository, .tar.gz or .zip. Default: the AutoModel repository.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Where to put it. Default: PRISM_AUTOMODEL_PIN_DIR, or in PRISM_HOME."),
    ] = None,
    public_patches: Annotated[
        list[str] | None,
        typer.Option(
            "--public-patch",
            metavar="FILE|URL",
            help="A patch that any miner may reuse without it counting as a copy, or a local "
            "file of one that the recipe lists. Repeat the option for more.",
        ),
    ] = None,
    json: output.JsonFlag = False,
) -> None:
    """Download and verify the pin: the fixed version of NeMo AutoModel that miners patch.

    It also fetches the public patches. A pin that is already there is only verified.
    """
    from prism_core.recipe import LIVE
    from prism_resources.home import Home
    from prism_resources.pin import stage_pin
    from prism_resources.pin.public_patches import stage_public_patches

    settings = load_settings()
    (home := Home(settings)).make()
    out = out or settings.automodel_pin_dir or home.pins / LIVE.automodel_pin_id
    out = out.expanduser().resolve()
    with output.progress() as show:
        staged = stage_pin(LIVE, out, source=source, progress=show)
        public = stage_public_patches(home, LIVE, public_patches or [], show)
    pin_id, digest = LIVE.automodel_pin_id, LIVE.automodel_content_sha256
    if json:
        output.print_json(
            {
                "pin_id": pin_id,
                "content_sha256": digest,
                "path": out,
                "staged": staged,
                "public_patches": public,
            }
        )
        return
    output.results.print(f"{'Staged' if staged else 'Verified'} {pin_id}, with tree hash {digest}.")
    output.results.print(
        f"{len(public)} public patch(es) are in {home.public_patches}.", soft_wrap=True
    )
    output.results.print(f"export PRISM_AUTOMODEL_PIN_DIR={shlex.quote(str(out))}", soft_wrap=True)


@app.command()
def rehearse(
    path: Annotated[
        Path | None,
        typer.Argument(metavar="[ZIP]", help="The submission. Default: the dense example."),
    ] = None,
    compute: Annotated[
        Literal["local", "ssh", "lium"],
        typer.Option(help="Where to run it. `lium` rents a GPU, paid by PRISM_LIUM_API_KEY_FILE."),
    ] = "local",
    steps: Steps = None,
    keep: Keep = None,
    json: output.JsonFlag = False,
) -> None:
    """Try a short run at full model size, and estimate whether a full run fits its limits.

    No score is stored.
    """
    from prism_resources.home import Home
    from prism_services.kit.check import read_bundle
    from prism_services.operations import rehearsal
    from prism_services.operations.hand_run import OutputFolder

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the pod is released
    with output.failure_as_json(json, ok=False, checks=[], n_params=None, projected=None):
        settings, bundle = load_settings(), read_bundle(path) if path else None
        keeping = OutputFolder.for_run(Home(settings), "rehearsal", keep)
        with output.progress() as show:
            done = rehearsal.rehearse(
                settings, bundle, where=compute, steps=steps, output=keeping, progress=show
            )
    checks = [dataclasses.asdict(check) for check in done.checks]
    if json:
        output.print_json(
            {
                "ok": not done.failures,
                "checks": checks,
                "n_params": done.run and done.run.harvest.training.n_params,
                "projected": done.projected and dataclasses.asdict(done.projected),
                "logs": keeping.folder,
            }
        )
    else:
        output.print_checks(checks)
        output.say(f"The logs are in {keeping.folder}. No score was stored.")
    if done.failures:
        failed = ", ".join(check.name for check in done.checks if check.status == "failed")
        raise PrismError(f"the live job would not succeed here; failed: {failed}")


@app.command()
def identity(json: output.JsonFlag = False) -> None:
    """Print this deployment's public key, which verifies the results that it signs."""
    from prism_core.hotkeys import to_ss58
    from prism_resources.platform import Platform

    # Only the key is needed, so a live deployment that is not fully set up can ask too.
    settings = load_settings()
    key = Platform(settings, partial=settings.challenge_sk_file is not None).signing_key.hotkey
    if json:
        output.print_json({"public_key": key, "ss58": to_ss58(key)})
    else:
        print(key)


@app.command()
def switch(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
) -> None:
    """Move the database over to changed settings that affect scores or pay.

    These are the profile, the chain, the netuid, the recipe, the eval tier and the scoring rule.
    After a change of recipe or tier, each score must be verified again before it is paid.
    """
    from prism_services.operations.backup import alone
    from prism_services.operations.switch import switch as move_store

    platform = load_platform()
    with alone(platform.home), output.progress() as show:
        changes = move_store(platform, platform.chain, dry_run=dry_run, progress=show)
    for sentence in changes or ["The database already matches these settings."]:
        output.say(sentence)
    if changes:
        output.say("Nothing was written." if dry_run else "The store has been moved over.")


@app.command()
def backup(
    out: Annotated[
        str, typer.Argument(help="The tar file to make, or an existing folder to add a backup to.")
    ],
) -> None:
    """Back up the database and PRISM_HOME. PRISM can keep running meanwhile.

    Keep the backup secret, because it holds the exams' answers and seeds. A backup into a folder
    copies only the checkpoints that the folder lacks. Dagster's history, the logs and the files of
    running pods are left out.
    """
    from prism_services.operations.backup import back_up

    if out.endswith("/") and not Path(out).is_dir():
        raise PrismError(f"there is no folder {out}: make it, or mount it, first")
    with output.progress() as show:
        saved = back_up(load_platform(), Path(out), progress=show)
    weights = f", and {saved.new_weights_bytes:,} bytes of new weights" * Path(out).is_dir()
    print(f"Saved {saved.path}, {saved.path.stat().st_size:,} bytes{weights}.")
    _fail_with(saved.problems, "everything else was saved")


@app.command()
def restore(
    backup: Annotated[
        Path,
        typer.Argument(
            help="A file from `prism backup`, or a folder of backups to take the newest from."
        ),
    ],
) -> None:
    """Restore a backup into a new PRISM_HOME and an empty SQLite or PostgreSQL database."""
    from prism_services.operations.backup import restore

    platform = load_platform()
    with output.progress() as show:
        problems = restore(platform, backup, progress=show)
    print(f"Restored into {platform.home.root}.")
    _fail_with(problems, "everything else was restored, and PRISM can start")


def _fail_with(problems: list[str], outcome: str) -> None:
    for problem in problems:
        output.say(problem)
    if problems:
        raise PrismError(f"the checkpoints named above are missing or damaged; {outcome}")


@app.command()
def prune(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would be deleted.")
    ] = False,
    earlier_releases: Annotated[
        bool,
        typer.Option("--earlier-releases", help="Also prune what an earlier release stored."),
    ] = False,
    json: output.JsonFlag = False,
) -> None:
    """Delete checkpoints that are older than PRISM_KEEP_CHECKPOINTS_DAYS and cannot be paid."""
    from prism_services.operations.retention import prune_checkpoints

    with output.progress() as show:
        pruned = prune_checkpoints(
            load_platform(), dry_run=dry_run, earlier_releases=earlier_releases, progress=show
        )
    if json:
        output.print_json({"dry_run": dry_run, "pruned": [*map(dataclasses.asdict, pruned)]})
        return
    for each in pruned:
        print(f"{each.path}  {each.bytes:,} bytes")
    total = f"{len(pruned)} checkpoint(s), {sum(each.bytes for each in pruned):,} bytes"
    print(f"Would prune {total}. Nothing was removed." if dry_run else f"Pruned {total}.")
