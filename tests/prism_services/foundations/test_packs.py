import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from eval_packs import build_pack
from eval_packs.build.sources import _EMBEDDED as DEV_ROWS
from prism_cli.commands.packs import app
from prism_core.errors import OperatorFault, PrismError
from prism_services.foundations import packs
from prism_services.foundations.packs import current_pack, pack_is_of_round
from prism_services.foundations.rounds import current_round, known_metagraph
from tests.prism_services.foundations.test_rounds import next_round

PRIVATE = {"eval_tier": "private", "eval_pack_rows": 4, "round_epochs": 1}
NO_DEV_KNOBS = {"test_skip_preflight": None, "test_val_rows": None, "eval_groups": None}


@pytest.fixture
def make_platform(make_platform):
    """Its first round is open, as it is once the chain has been read."""

    def make(**changes):
        platform = make_platform(**changes)
        if platform.settings.tier == "private":
            known_metagraph(platform, platform.chain)
        return platform

    return make


def is_current(platform, pack):
    round = current_round(platform.store)
    with platform.store.read() as tx:
        return pack_is_of_round(tx, pack, round)


def test_a_private_pack_serves_its_own_round_only(make_platform, database_url):
    platform = make_platform(**PRIVATE, eval_source_dir=DEV_ROWS, database_url=database_url)
    first = current_pack(platform)
    assert is_current(platform, first)
    next_round(platform)
    second = current_pack(platform)
    assert (is_current(platform, first), is_current(platform, second)) == (False, True)


def test_a_rounds_pack_is_built_once_however_many_ask(make_platform, monkeypatch):
    platform, builds = make_platform(**PRIVATE, eval_source_dir=DEV_ROWS), []
    monkeypatch.setattr(
        packs, "build_pack", lambda *a, **k: builds.append(1) or build_pack(*a, **k)
    )
    with ThreadPoolExecutor(3) as pool:
        digests = {pack.digest for pack in pool.map(current_pack, [platform] * 3)}
    assert len(digests) == len(builds) == 1


def test_the_command_rebuilds_it_from_the_home_or_the_seed(make_platform, tmp_path):
    platform = make_platform(**PRIVATE, eval_source_dir=DEV_ROWS)
    command = [
        "build",
        "--tier=private",
        "--rows=4",
        f"--from={DEV_ROWS}",
        f"--out={tmp_path}/out",
        "--json",
    ]
    digest = current_pack(platform).digest
    env = {"PRISM_HOME": str(platform.home.root)}
    for seed, same in {
        None: True,
        current_round(platform.store).seed.hex(): True,
        "00": False,
    }.items():
        result = CliRunner().invoke(app, command + ([f"--seed={seed}"] if seed else []), env=env)
        assert (json.loads(result.stdout)["digest"] == digest) is same
    assert "hex digits" in str(CliRunner().invoke(app, [*command, "--seed=xyz"]).exception)


def test_a_pack_that_cannot_be_built_is_the_operators_fault(make_platform, tmp_path):
    with pytest.raises(OperatorFault, match=r"round 1 has no private pack: .*not a folder"):
        current_pack(make_platform(**PRIVATE, eval_source_dir=tmp_path / "gone"))


def test_an_operators_own_pack_serves_every_round(make_platform, tmp_path):
    own = build_pack(tmp_path / "own", tier="private", seed=b"1", rows=4, source_dir=DEV_ROWS)
    platform = make_platform(**PRIVATE, eval_assets_dir=own.path)
    assert current_pack(platform).digest == own.digest
    next_round(platform)
    assert is_current(platform, own)


def test_live_takes_only_a_whole_private_pack_of_real_sources(make_platform, tmp_path):
    sources, out = shutil.copytree(DEV_ROWS, tmp_path / "sources"), tmp_path / "pack"
    platform = make_platform(eval_assets_dir=out)
    platform.settings = platform.settings.model_copy(update={"profile": "live"})
    private = {"tier": "private", "source_dir": sources, "rows": 2, "seed": b"s"}
    whole = build_pack(out, **private)
    assert current_pack(platform).digest == whole.digest
    (sources / "longbench.jsonl").unlink()
    for options, message in [
        ({"tier": "public_dev"}, "a private pack, not a public_dev one"),
        ({"tier": "public", "source_dir": DEV_ROWS}, "a private pack, not a public one"),
        ({**private, "groups": ["g2"]}, "with g1, g3"),
        (private, "stands in for LongBench-v2"),
    ]:
        build_pack(out, **options)
        with pytest.raises(OperatorFault, match=message):
            current_pack(platform)


def test_building_a_damaged_pack_again_mends_it(make_platform):
    platform = make_platform()
    pack = current_pack(platform)
    (pack.path / "g2/piqa.jsonl").write_text("damaged")
    with pytest.raises(PrismError, match="Build it again"):
        current_pack(platform)
    packs.build_and_adopt(platform, "public_dev")
    assert current_pack(platform).digest == pack.digest


@pytest.mark.parametrize("name", ["g2/piqa.jsonl", "manifest.json"])
def test_the_rounds_damaged_pack_is_mended_by_whoever_needs_it(make_platform, name):
    platform = make_platform(**PRIVATE, eval_source_dir=DEV_ROWS)
    pack = current_pack(platform)
    whole = (pack.path / name).read_bytes()
    (pack.path / name).write_bytes(whole[:-9])
    assert packs.round_pack(platform).digest == pack.digest
    assert (pack.path / name).read_bytes() == whole
