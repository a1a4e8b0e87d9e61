"""Chooses the pack that runs are examined on, and keeps every pack for good under its digest."""

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from eval_packs import Pack, Tier, build_pack
from eval_packs.pack.files import hub_commits
from eval_packs.pack.tasks import GROUPS
from prism_core.errors import OperatorFault, PrismError
from prism_core.rounds import Round
from prism_resources.deployment import Deployment
from prism_resources.files import atomic_path
from prism_resources.home import Home
from prism_resources.store import Transaction
from prism_services.foundations.rounds import current_round

log = logging.getLogger(__name__)


def build_and_adopt(
    deployment: Deployment,
    tier: Tier,
    *,
    source_dir: Path | None = None,
    rows: int | None = None,
    run_id: int | None = None,
    newest_commits: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Pack:
    """Builds a pack and puts it to use. A private pack is drawn with the open round's seed.

    With `run_id`, the pack is a draw of its own that only that run is examined on. Without
    `newest_commits`, the Hub is read as it was for the last pack, so no upload alters an exam.
    """
    settings = deployment.settings
    round = current_round(deployment.store) if tier == "private" else None
    with tempfile.TemporaryDirectory(prefix="prism-pack-") as scratch:
        built = build_pack(
            Path(scratch, "pack"),
            tier=tier,
            source_dir=source_dir or (None if tier == "public_dev" else settings.eval_source_dir),
            rows=settings.eval_pack_rows if rows is None else rows,
            seed=round.derive("pack", *([str(run_id)] if run_id else [])) if round else None,
            commits=None if newest_commits else commits_in_use(deployment),
            progress=progress,
        )
        return adopt(deployment, built, round, run_id)


def commits_in_use(deployment: Deployment) -> dict[str, str]:
    """Returns the commit at which each Hub repository was last read for a pack of this home."""
    with deployment.store.read() as tx:
        digests = tx.rounds.shared_packs()
    commits: dict[str, str] = {}
    for digest in digests:
        with contextlib.suppress(PrismError):  # it may be the damaged pack that is being rebuilt
            commits |= hub_commits(deployment.home.packs / digest)
    return commits


def adopt(
    deployment: Deployment, pack: Pack, round: Round | None = None, run_id: int | None = None
) -> Pack:
    """Makes this the pack of its tier for every exam staged from now on, or in that round."""
    kept = deployment.home.packs / pack.digest
    with deployment.home.lock("packs"):
        try:
            adopted = Pack.open(kept)
        except PrismError:  # it is new, or its copy is damaged
            shutil.rmtree(kept, ignore_errors=True)
            with atomic_path(kept) as partial:
                shutil.copytree(pack.path, partial)
            adopted = Pack.open(kept)
    with deployment.store.write() as tx:
        tx.rounds.adopt_pack(pack.digest, pack.tier, round.number if round else None, run_id)
    return adopted


def kept_pack(home: Home, digest: str) -> Pack:
    return Pack.open(home.packs / digest)


def round_pack(deployment: Deployment, *, progress: Callable[[str], None] | None = None) -> Pack:
    """Returns the open round's private pack. The first caller builds it, and the others wait.

    A damaged one is built again, and the same seed and commits give the same pack.
    """
    with deployment.home.lock("private-pack"):
        number = current_round(deployment.store).number
        with deployment.store.read() as tx:
            digest = tx.rounds.current_pack("private", number)
        if digest is not None:
            try:
                return kept_pack(deployment.home, digest)
            except PrismError as error:
                log.warning("building the pack of round %d again: %s", number, error)
        try:
            return build_and_adopt(deployment, "private", progress=progress)
        except PrismError as error:
            raise OperatorFault(f"round {number} has no private pack: {error}") from error


def current_pack(deployment: Deployment) -> Pack:
    """Returns the configured tier's pack. Raises OperatorFault rather than use another tier."""
    pack = _configured_pack(deployment)
    if deployment.settings.profile == "live":
        check_fit_for_live(pack)
    return pack


def verification_pack(deployment: Deployment, run_id: int) -> Pack:
    """Returns rows that no miner's pod has been sent, where each round draws private rows."""
    settings = deployment.settings
    if settings.tier != "private" or settings.eval_assets_dir is not None:
        return current_pack(deployment)
    return build_and_adopt(deployment, "private", run_id=run_id)


def pack_is_of_round(tx: Transaction, pack: Pack, round: Round) -> bool:
    """Returns False for a pack that was drawn for another round, whose seed may be public."""
    return pack.tier != "private" or tx.rounds.pack_serves(pack.digest, round.number)


def check_fit_for_live(pack: Pack) -> None:
    if pack.tier != "private":
        raise OperatorFault(f"the live profile examines on a private pack, not a {pack.tier} one")
    if lacking := [group for group in GROUPS if group not in pack.groups]:
        raise OperatorFault(f"the live profile needs a pack with {', '.join(lacking)} too")
    if pack.stand_ins:
        raise OperatorFault(f"the live profile takes no stand-in: {'; '.join(pack.stand_ins)}")


def _configured_pack(deployment: Deployment) -> Pack:
    settings = deployment.settings
    if settings.eval_assets_dir is not None:
        return adopt(deployment, Pack.open(settings.eval_assets_dir))
    if settings.tier == "private":
        return round_pack(deployment)
    with deployment.store.read() as tx:
        digest = tx.rounds.current_pack(settings.tier)
    if digest is not None:
        return kept_pack(deployment.home, digest)
    if settings.tier == "public_dev":
        return build_and_adopt(deployment, "public_dev")
    raise OperatorFault(
        f"there is no {settings.tier} eval pack: materialise that partition of `eval_pack`, "
        "or point PRISM_EVAL_ASSETS_DIR at the output of `prism pack build`"
    )
