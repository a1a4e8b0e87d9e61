import pytest
import sqlalchemy as sa

from prism_core.intake import DEV_PIN_ID, Bundle, new_files_patch
from prism_core.lifecycle import Status
from prism_core.recipe import DEV
from prism_core.screening.copy_gate import Match
from prism_core.submission import Submission
from prism_resources.pin import Pin, tree_hash
from prism_resources.pin.public_patches import stage_public_patches
from prism_resources.store import screening
from prism_resources.store.schema import fingerprint_hashes
from prism_services.screening import copy_gate
from tests.support.mixers import RETENTION, SCAN, invented
from tests.support.rows import ALICE, BOB, CAROL, add_row

pytestmark = pytest.mark.slow
HOOKS = "\ndef build_model(ctx): return SelectiveScan(), Retention()\ndef train(model, ctx): ...\n"


def bundle_of(code, note=""):
    patch = new_files_patch({"entry.py": code + HOOKS, "NOTE.md": f"note {note}\n"})
    return Bundle(DEV_PIN_ID, patch, 'entry = "entry.py"')


def submit(platform, code, hotkey, at_ms, coldkey=None, competition_id=DEV.competition_id, **more):
    bundle = bundle_of(code, note=at_ms)
    row = Submission(
        id=bundle.submission_id,
        miner_hotkey=hotkey,
        miner_coldkey=coldkey,
        label=None,
        epoch=0,
        profile="dev",
        recipe=DEV.version,
        competition_id=competition_id,
        created_at_ms=at_ms,
        updated_at_ms=at_ms,
        **more,
    )
    with platform.store.write() as tx:
        tx.submissions.add(row, bundle)
    return row.id


def nearest(platform, code, hotkey=BOB, coldkey=None, before_ms=100, **more):
    delta = platform.pin.check(bundle_of(code))
    return copy_gate.nearest(
        platform, delta, hotkey=hotkey, coldkey=coldkey, before_ms=before_ms, **more
    )


def test_matches_come_best_first_and_then_oldest(make_platform, database_url, monkeypatch):
    monkeypatch.setattr(screening, "HASHES_PER_QUERY", 16)
    platform = make_platform(database_url=database_url)
    partly = submit(platform, SCAN + invented(1), ALICE, 1)
    same = submit(platform, SCAN + RETENTION, CAROL, 2)
    renamed = submit(platform, (SCAN + RETENTION).replace("inner", "u"), ALICE, 3)
    submit(platform, invented(2), ALICE, 4)
    *copied, last = nearest(platform, SCAN + RETENTION)
    assert copied == [Match(same, 10_000, True), Match(renamed, 10_000, False)]
    assert last.submission_id == partly
    assert 3000 < last.similarity_bps < 7000
    assert nearest(platform, SCAN + RETENTION, limit=1) == copied[:1]


def test_only_strictly_earlier_rivals_of_this_competition_count(platform):
    submit(platform, SCAN, CAROL, 1, competition_id="another")
    first = submit(platform, SCAN, ALICE, 5, coldkey="cold")
    assert [match.submission_id for match in nearest(platform, SCAN, before_ms=6)] == [first]
    assert not nearest(platform, SCAN, before_ms=5)
    assert not nearest(platform, SCAN, hotkey=ALICE)
    assert not nearest(platform, SCAN, coldkey="cold")


@pytest.mark.parametrize("status", [Status.QUEUED, Status.FAILED, Status.REJECTED])
def test_a_clone_never_makes_the_author_a_copier(platform, status):
    original = submit(platform, SCAN, ALICE, 1, status=status)
    submit(platform, SCAN, BOB, 2, status=status)
    assert not nearest(platform, SCAN, hotkey=ALICE)
    assert nearest(platform, SCAN, hotkey=BOB) == [Match(original, 10_000, True)]


def test_owning_one_part_does_not_excuse_copying_the_rest(platform):
    submit(platform, SCAN, BOB, 1)
    theirs = submit(platform, SCAN + RETENTION, ALICE, 2)
    assert nearest(platform, SCAN + RETENTION) == [Match(theirs, 10_000, True)]


def test_an_entry_is_indexed_once_even_if_it_no_longer_applies(platform, monkeypatch):
    with platform.store.write() as tx:
        add_row(tx)
    first = submit(platform, SCAN, ALICE, 1)
    assert nearest(platform, SCAN) == [Match(first, 10_000, True)]
    monkeypatch.delattr(copy_gate, "_delta_of")
    monkeypatch.delattr("prism_core.screening.copy_gate.published_hashes")
    assert nearest(platform, SCAN) == [Match(first, 10_000, True)]


def test_code_that_joins_the_pin_stops_counting(make_platform, database_url):
    platform = make_platform(database_url=database_url)
    submit(platform, SCAN, ALICE, 1)
    submit(platform, SCAN, CAROL, 2)
    assert len(nearest(platform, SCAN)) == 2
    root = platform.pin.root
    (root / "untouched.py").write_text(SCAN + HOOKS)
    platform.pin = Pin(pin_id=DEV_PIN_ID, root=root, content_sha256=tree_hash(root))
    assert not nearest(platform, SCAN)
    with platform.store.read() as tx:
        assert tx.connection.scalar(sa.select(sa.func.count(fingerprint_hashes.c.hash))) == 0


def test_a_public_patch_belongs_to_nobody_once_it_is_staged(platform, tmp_path):
    submit(platform, SCAN + RETENTION, ALICE, 1)
    assert nearest(platform, SCAN + RETENTION + invented(1))[0].similarity_bps >= 9500
    (tmp_path / "public.patch").write_bytes(bundle_of(SCAN + RETENTION).patch)
    stage_public_patches(platform.home, DEV, [str(tmp_path / "public.patch")], print)
    assert nearest(platform, SCAN + RETENTION + invented(1)) == []
    own = submit(platform, SCAN + invented(2), ALICE, 2)
    assert nearest(platform, RETENTION + invented(2))[0].submission_id == own


@pytest.mark.parametrize("keep", [0, 13, 64])
def test_an_empty_or_damaged_cache_of_public_code_is_rebuilt(platform, keep):
    version = copy_gate.index_version(platform)
    whole = copy_gate.published_fingerprints(platform, version)
    (cache := platform.home.fingerprints / version).write_bytes(cache.read_bytes()[:keep])
    assert copy_gate.published_fingerprints(platform, version) == whole != set()
