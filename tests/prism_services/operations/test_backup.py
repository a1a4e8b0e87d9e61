"""Backups of a running deployment, as one file and into a folder."""

import shutil
import tarfile
import threading

import pytest
from typer.testing import CliRunner

from prism_cli.commands import deployment
from prism_core.errors import PrismError
from prism_resources.files import write_file
from prism_services.operations.backup import back_up, restore
from prism_services.operations.retention import prune_checkpoints
from prism_services.runs.checkpoints import verify_parked
from tests.prism_services.operations.parked import SHARD, add_parked, has_weights
from tests.support.rows import ALICE

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "backups").mkdir()
    return tmp_path / "backups"


def run_ids(platform):
    with platform.store.read() as tx:
        return sorted(run.id for row in tx.submissions.newest() for run in tx.runs.of(row.id))


@pytest.mark.parametrize("name", ["", "prism.tar"])
def test_a_backup_holds_one_moment_whatever_happens_while_it_is_taken(
    make_platform, database_url, folder, tmp_path, name
):
    platform = make_platform(database_url=database_url)
    run, home = add_parked(platform, ALICE, payer="miner"), platform.home
    fleeting = ("exams/pod/key.json", "vault/id.seal", "withheld/run_items/run.parquet")
    for each in (*fleeting, "packs/renamed", f"artifacts/{run.submission_id}/run-9.incoming/half"):
        write_file(home.root / each, b"then")
    waits, later = threading.Event(), []
    pruning = threading.Thread(
        target=prune_checkpoints, args=[platform], kwargs={"progress": lambda _: waits.set()}
    )

    def meanwhile(activity):
        if activity == "copying the store":
            later.append(add_parked(platform, ALICE))
            write_file(home.run_files(later[0]).evidence / "order.json", b"later")
            for each in fleeting:
                (home.root / each).unlink()
            pruning.start()
            assert waits.wait(30)
        elif activity.startswith("packing packs"):
            write_file(home.root / "packs/renamed", b"longer than before")

    with home.lock("scheduler"):
        back_up(platform, folder / name, progress=meanwhile)
    pruning.join()
    assert not has_weights(platform, run)
    new = make_platform(home=tmp_path / "new")
    assert restore(new, folder / name) == [] and run_ids(new) == [run.id]
    assert verify_parked(new.home, run).sha256 == run.checkpoint_sha256
    assert [(new.home.root / each).read_text() for each in fleeting] == ["then"] * 3
    assert (new.home.root / "packs/renamed").read_text() == "longer than before"
    assert not [*new.home.root.rglob(f"run-{later[0].id}*"), *new.home.root.rglob("*.incoming")]


def test_a_folder_is_sent_only_new_weights_and_keeps_those_that_a_backup_names(
    platform, make_platform, database_url, folder, tmp_path
):
    claim = add_parked(platform, ALICE, payer="miner")
    first = back_up(platform, folder)
    assert back_up(platform, folder).new_weights_bytes == 0
    recent = add_parked(platform, ALICE, days=0)
    shard_bytes = (platform.home.run_files(recent).checkpoint / SHARD).stat().st_size
    prune_checkpoints(platform)
    third = back_up(platform, folder)
    assert 0 < third.new_weights_bytes <= first.new_weights_bytes >= 2 * shard_bytes - 30
    with tarfile.open(third.path) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".safetensors")]
    assert (third.path.stat().st_mode | (folder / "weights").stat().st_mode) & 0o077 == 0

    newest = make_platform(home=tmp_path / "newest", database_url=database_url)
    assert restore(newest, folder) == [] and run_ids(newest) == [claim.id, recent.id]
    assert has_weights(newest, recent) and not has_weights(newest, claim)
    oldest = make_platform(home=tmp_path / "oldest")
    assert restore(oldest, first.path) == [] and has_weights(oldest, claim)

    assert len(list((folder / "weights").iterdir())) == 5  # they share a tokenizer
    for path in sorted(folder.glob("*.tar"))[:2]:
        path.unlink()
    back_up(platform, folder)
    assert len(list((folder / "weights").iterdir())) == 3


@pytest.mark.parametrize("stop_at", ["copying checkpoint 2", "packing artifacts"])
def test_an_interrupted_backup_spoils_nothing(platform, make_platform, folder, tmp_path, stop_at):
    first = add_parked(platform, ALICE)
    back_up(platform, folder)
    add_parked(platform, ALICE)

    def stop(activity):
        if activity.startswith(stop_at):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        back_up(platform, folder, progress=stop)
    write_file(killed := folder / "weights/.staging-killed/partial", b"half")
    new = make_platform(home=tmp_path / "new")
    assert restore(new, folder) == [] and run_ids(new) == [first.id]
    assert back_up(platform, folder).problems == [] and not killed.exists()


def test_missing_and_damaged_checkpoints_are_named_and_the_rest_is_restored(
    platform, make_platform, folder, tmp_path, monkeypatch
):
    whole, rotten, missing, lost, bad_at_home = (add_parked(platform, ALICE) for _ in range(5))
    pooled = [
        folder / "weights" / verify_parked(platform.home, run).files[1].sha256
        for run in (rotten, missing)
    ]
    shutil.rmtree(platform.home.run_files(lost).checkpoint)
    (parked := platform.home.run_files(bad_at_home).checkpoint).joinpath(SHARD).write_text("rot")
    assert back_up(platform, folder).problems == [f"{parked}: {SHARD} does not match its index"]
    pooled[0].write_bytes(pooled[0].read_bytes()[:-1] + b"!")
    pooled[1].unlink()

    new = make_platform(home=tmp_path / "new")
    monkeypatch.setattr("prism_resources.settings.load_settings", lambda: new.settings)
    result = CliRunner().invoke(deployment.app, ["restore", str(folder)])
    assert "everything else was restored" in str(result.exception)
    said = "".join(result.output.split())
    for run, what in (
        (rotten, f"{SHARD} does not match"),
        (missing, f"{SHARD} is missing"),
        (lost, "checkpoint.index.json is missing"),
        (bad_at_home, f"{SHARD} does not match"),
    ):
        assert f"run-{run.id}:{what.replace(' ', '')}" in said
    assert f"run-{whole.id}:" not in said and len(run_ids(new)) == 5


def test_a_backup_that_is_not_whole_is_refused(platform, make_platform, folder, tmp_path):
    add_parked(platform, ALICE)
    new = make_platform(home=tmp_path / "new")
    with pytest.raises(PrismError, match="no finished PRISM backup"):
        restore(new, folder)
    saved = back_up(platform, folder).path
    with pytest.raises(PrismError, match="weights belong in"):
        restore(new, shutil.copyfile(saved, tmp_path / "alone.tar"))
    with tarfile.open(saved) as archive:
        between_two_files = archive.getmembers()[-1].offset
    saved.write_bytes(saved.read_bytes()[:between_two_files])
    with pytest.raises(PrismError, match="cut short"):
        restore(new, folder)
    assert run_ids(new) == [] and not list(new.home.checkpoints.iterdir())
