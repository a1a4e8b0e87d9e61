"""The packs that runs are examined on. Each is kept for good, under its digest."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from eval_packs import Pack, Tier, build_pack
from prism_core.errors import OperatorFault
from prism_resources.files import atomic_path
from prism_resources.platform import Platform


def build_and_adopt(
    platform: Platform,
    tier: Tier,
    *,
    source_dir: Path | None = None,
    rows: int | None = None,
    progress: Callable[[str], None] | None = None,
) -> Pack:
    with tempfile.TemporaryDirectory(prefix="prism-pack-") as scratch:
        out = Path(scratch, "pack")
        built = build_pack(out, tier=tier, source_dir=source_dir, rows=rows, progress=progress)
        return adopt(platform, built)


def adopt(platform: Platform, pack: Pack) -> Pack:
    """Make this the pack of its tier for every exam staged from now on."""
    kept = platform.home / "packs" / pack.digest
    with platform.lock("packs"):
        if not kept.exists():
            with atomic_path(kept) as partial:
                shutil.copytree(pack.path, partial)
    with platform.store.write() as tx:
        tx.rounds.adopt_pack(pack.digest, pack.tier)
    return Pack.open(kept)


def kept_pack(platform: Platform, digest: str) -> Pack:
    return Pack.open(platform.home / "packs" / digest)


def current_pack(platform: Platform) -> Pack:
    """Raises OperatorFault if the configured tier has no pack. Nothing falls back to another."""
    settings = platform.settings
    with platform.store.read() as tx:
        digest = tx.rounds.current_pack(settings.tier)
    if settings.eval_assets_dir is not None:
        pack = adopt(platform, Pack.open(settings.eval_assets_dir))
    elif digest is not None:
        pack = kept_pack(platform, digest)
    elif settings.tier == "public_dev":
        pack = build_and_adopt(platform, "public_dev")
    else:
        raise OperatorFault(
            f"there is no {settings.tier} eval pack: materialise that partition of `eval_pack`, "
            "or point PRISM_EVAL_ASSETS_DIR at the output of `prism pack build`"
        )
    if settings.profile == "live" and pack.tier == "public_dev":
        raise OperatorFault("the live profile does not examine on the public_dev pack")
    return pack
