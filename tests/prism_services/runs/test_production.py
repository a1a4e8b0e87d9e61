"""PostgreSQL for store and Dagster alike, backups, and what `live` lacks."""

import io
import shutil
import tarfile

import pytest

from prism_assets.runtime.instance import Instance
from prism_core.errors import PrismError
from prism_core.lifecycle import Status
from prism_resources.settings import Settings
from prism_resources.store.database import TABLES
from prism_services.evidence.verify import verify_submission
from prism_services.operations.backup import back_up, restore
from prism_services.operations.readiness import blockers
from tests.support.pipeline import row, submit
from tests.support.toys import toy


def rows(platform):
    with platform.store.read() as tx:
        return {t.name: sorted(map(repr, tx.connection.execute(t.select()))) for t in TABLES}


@pytest.mark.slow
def test_a_run_on_postgres_is_backed_up_and_restored_onto_sqlite(
    make_platform, postgres_url, tmp_path
):
    platform = make_platform(database_url=postgres_url.replace("postgresql:", "postgres:"))
    entry = submit(platform, toy())
    with Instance(platform) as instance:
        instance.finish_submissions()
        back_up(platform, tmp_path / "backup.tar")
        with pytest.raises(PrismError, match="stop `prism up` first"):
            restore(platform, tmp_path / "backup.tar")
    assert row(platform, entry).status is Status.TERMINATED
    with platform.store.read() as tx:
        assert tx.connection.exec_driver_sql("select count(*) from dagster.runs").scalar() == 5
    assert "127.0.0.1" not in (platform.home.root / "dagster/dagster.yaml").read_text()

    restored = make_platform(home=tmp_path / "restored")
    assert restore(restored, tmp_path / "backup.tar") == []
    assert rows(restored) == rows(platform)
    shutil.rmtree(platform.home.root / "corpus")  # which the evidence names by its path
    assert verify_submission(restored, entry).score == row(platform, entry).outcome.value


def test_a_restored_store_takes_new_rows_and_no_second_backup(
    make_platform, database_url, tmp_path
):
    platform = make_platform()
    submit(platform, toy())
    back_up(platform, tmp_path / "backup.tar")
    restored = make_platform(home=tmp_path / "restored", database_url=database_url)
    restore(restored, tmp_path / "backup.tar")
    assert rows(restored) == rows(platform)
    assert restored.signing_key.hotkey == platform.signing_key.hotkey
    submit(restored, toy("# another"))
    with pytest.raises(PrismError, match="not empty"):
        restore(restored, tmp_path / "backup.tar")


@pytest.mark.parametrize("name", ["../outside", "no-stamp"])
def test_another_tar_file_is_refused_and_leaves_nothing(platform, tmp_path, name):
    with tarfile.open(tmp_path / "other.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    with pytest.raises(PrismError, match="not a whole PRISM backup"):
        restore(platform, tmp_path / "other.tar")
    assert not list(tmp_path.rglob(name.removeprefix("../")))


def test_all_that_live_lacks_is_listed_at_once(tmp_path):
    bare = Settings(home=tmp_path, profile="live", compute="lium")
    *unset, public_patch = blockers(bare)
    assert len(unset) == 8 and "Set PRISM_AUDIT_COMPUTE." in unset and "prism pin" in public_patch
    absent = dict.fromkeys(
        ("automodel_pin_dir", "dataset_path", "challenge_sk_file"), tmp_path / "x"
    )
    named = Settings(home=tmp_path, profile="live", chain_endpoint="ws://127.0.0.1:9", **absent)
    found = "\n".join(blockers(named))
    assert all(word in found for word in ("prism pin", "Parquet", "signing key", "chain"))
