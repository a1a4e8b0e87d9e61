"""`prism verify --api`: what it proves of an honest payout, and what it names in a false one."""

import functools
import hashlib
import io
import json
import os
import subprocess
import sys
from contextlib import closing
from zipfile import ZipFile

import pytest

from prism_cli.downloads import Downloader
from prism_cli.main import EXTRAS
from prism_cli.serving.http import serve_in_background
from prism_core.errors import PrismError
from prism_core.evidence import EvidenceManifest
from prism_core.intake import write_zip
from prism_core.leaves import SIGNING_CONTEXT
from prism_core.review import Finding
from prism_core.signed import EXPORT_CONTEXT, RECORD_CONTEXT, canonical, sign_bytes
from prism_core.sr25519 import Keypair
from prism_resources.store.schema import rounds
from prism_services.audit.verdict import overrule
from prism_services.evidence.epoch import verify_epoch
from prism_services.evidence.links import BrokenLink, Link, unpack_export
from prism_services.evidence.replay import replay
from prism_services.foundations.packs import kept_pack
from prism_services.grading.regrade import correct_pack
from prism_services.operations.backup import restore
from prism_services.scoring.rescore import apply_rescoring, plan_rescoring
from tests import samples
from tests.api.client import Client
from tests.prism_services.evidence.conftest import fetcher, opened
from tests.support import pipeline
from tests.support.rescoring import mend
from tests.support.rows import ALICE, BOB
from tests.support.toys import toy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("replay")]
OTHER, STRANGER = "0f" * 32, Keypair.generate()


def retire(platform):
    with platform.store.write() as tx:
        tx.sealed.put_to_use(tx.sealed.add_text(OTHER, 4))


def put(document, place, value):
    *parents, last = (
        int(step) if step.lstrip("-").isdigit() else step for step in place.split(".")
    )
    node = functools.reduce(lambda node, step: node[step], parents, document)
    node[last] = value(node[last]) if callable(value) else value


def in_json(place, value):
    def change(data, _key=None):
        put(document := json.loads(data), place, value)
        return json.dumps(document).encode()

    return change


def in_record(place, value, signer=None, context=RECORD_CONTEXT):
    """The change of an operator who signs what is false."""

    def change(data, key):
        put((signed := json.loads(data))["record"], place, value)
        signature = sign_bytes(signer or key, canonical(signed["record"]), context)
        return json.dumps(signed | {"signature": signature.hex()}).encode()

    return "/record", change


def zipped(files):
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def in_export(name, edit, *, refreeze=False, resign=True):
    def change(data, key):
        with ZipFile(io.BytesIO(data)) as archive:
            files = {member: archive.read(member) for member in archive.namelist()}
        files[name] = edit(files[name])
        if refreeze:
            manifest = json.loads(files["evidence/manifest.json"])
            for file in manifest["files"]:
                content = files[f"evidence/{file['path']}"]
                file |= {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
            files["evidence/manifest.json"] = (made := EvidenceManifest(**manifest)).to_bytes()
            files["export.json"] = in_json("manifest_sha256", made.sha256)(files["export.json"])
        if resign:
            files["export.sig"] = sign_bytes(key, files["export.json"], EXPORT_CONTEXT).hex()
        return zipped(files)

    return "/export", change


def in_claims(place, value, **options):
    return in_export("export.json", in_json(place, value), **options)


def one_more_paid(leaves):
    return [leaf | {"score": 1} if leaf["hotkey"] == ALICE else leaf for leaf in leaves]


# The link, the epoch, and what is changed. Alice's entry is the first, and Bob's the second.
CHANGES = [
    ("key", 2, in_record("public_key", STRANGER.hotkey, signer=STRANGER)),
    ("record", 2, ("/record", in_json("record.entries.0.score", 1))),
    ("record", 2, in_record("epoch", 2, context=SIGNING_CONTEXT)),
    ("record", 2, in_record("epoch", 3)),
    ("round", 2, in_record("round.commitment", OTHER)),
    ("export", 2, in_claims("publication.payer", "miner", resign=False)),
    ("export", 2, in_claims("publication.run_id", 1)),
    ("evidence", 2, in_export("evidence/responses.json", lambda data: data + b" ")),
    ("evidence", 2, in_export("evidence/key.json", lambda data: data + b" ", refreeze=True)),
    ("evidence", 2, in_record("entries.0.grounds.manifest_sha256", OTHER)),
    ("evidence", 2, in_record("entries.0.grounds", None)),
    ("seed", 2, in_claims("exam_round.seed", OTHER)),
    ("zip", 2, ("/zip", lambda *_: write_zip(toy("# another patch")))),
    ("terms", 2, in_record("terms.recipe.train_flops_cap", 1e9)),
    ("grades", 2, in_export("evidence/responses.json", in_json("answers", {}), refreeze=True)),
    ("score", 2, in_record("entries.0.score", lambda score: score + 1)),
    ("score", 2, in_record("entries.0.grounds.verdict", "cheat")),
    ("audit", 2, in_claims("publication.payer", "miner")),
    ("audit", 2, in_claims("publication.audits.0.passed", False)),
    ("eligibility", 2, in_record("entries.0.payable", False)),
    ("eligibility", 2, in_record("entries.0.labels.contamination_checked", True)),
    ("sealed loss", 2, in_record("entries.0.sealed_loss", lambda loss: loss - 0.0001)),
    ("sealed loss", 2, ("/sealed-texts/", in_json("texts.0", "another document"))),
    ("checkpoint", 2, ("/checkpoint", in_json("files.1.sha256", OTHER))),
    ("order", 2, in_record("order", lambda order: order[::-1])),
    ("leaves", 2, in_record("leaves", one_more_paid)),
    ("leaves", 2, in_record("terms.emission_mode", "top3")),
    ("leaf signatures", 2, in_record("leaves.0.signature", "00" * 64)),
    ("seal", 2, in_record("final_vector", [[0, 65535]])),
    ("paired losses", 4, in_record("entries.1.slices.0.sha256", OTHER)),
    ("standing", 4, ("/3/record", in_record("standing.burn_bps", 1)[1])),
]


def test_a_change_to_any_link_between_an_entry_and_its_leaf_is_named(contest):
    retire(contest.platform)
    honest, key = functools.cache(contest.fetch), contest.platform.signing_key

    def broken(epoch, part, change):
        def fetch(path, limit):
            return change(honest(path, limit), key) if part in path else honest(path, limit)

        try:
            verify_epoch(fetch, epoch, keys=[key.hotkey])
        except BrokenLink as error:
            assert f"`{error.link}`" in str(error)
            return error.link

    held = {link for epoch in (2, 4) for link in verify_epoch(honest, epoch).found.checked}
    assert held == {link for link, *_ in CHANGES} == set(Link.__args__)
    assert [broken(epoch, *how) for _, epoch, how in CHANGES] == [link for link, *_ in CHANGES]


def test_a_record_outlasts_a_conviction_and_a_retirement_and_its_losses_are_then_checked(contest):
    record, before = contest.fetch("/v1/epochs/2/record", 0), verify_epoch(contest.fetch, 2)
    assert (before.regraded, [*before.paid], before.found.waiting) == (2, [BOB], {})
    assert "sealed loss, until" in str(before.found.on_trust)
    assert "sealed loss" not in before.found.checked
    with contest.platform.store.write() as tx:
        overrule(tx, contest.bob, [Finding("training_not_reproduced", "")])
    assert [*pipeline.next_pay(contest.platform)] == [ALICE]
    retire(contest.platform)
    assert contest.fetch("/v1/epochs/2/record", 0) == record
    for epoch, paid in ((2, BOB), (5, ALICE)):
        after = verify_epoch(contest.fetch, epoch)
        assert ([*after.paid], after.found.waiting) == ([paid], {})
        assert "sealed loss, until" not in str(after.found.on_trust)


@pytest.mark.long
def test_epochs_verify_before_and_after_a_corrected_key_and_another_rule(contest, tmp_path):
    platform, run = contest.platform, pipeline.latest_run(contest.platform, contest.alice)
    items = replay(platform.home.run_files(run).evidence).basis.items
    wrong = [item.row for item in items if item.task == "piqa" and not item.value]
    other_choice = dict.fromkeys(wrong, lambda item: {"gold": 1 - item.gold})
    kept = kept_pack(platform.home, run.pack_digest)
    mended = mend(kept, tmp_path / "mended", {"g2/piqa.jsonl": other_choice})
    for id in correct_pack(platform, run.pack_digest, mended).to_regrade:
        pipeline.grade_run(platform, id)
    pipeline.next_pay(platform)  # regraded, and not yet rescored
    composite = opened(platform.home.root, scoring_mode="composite")
    with closing(composite.store):
        apply_rescoring(composite, plan_rescoring(composite))
        pipeline.next_pay(composite)
    replays = [verify_epoch(contest.fetch, epoch) for epoch in (2, 5, 6)]
    assert [(each.regraded, each.found.waiting) for each in replays] == [(2, {})] * 3
    assert ["key was mended" in str(each.found.notes) for each in replays] == [False, True, False]
    assert replays[2].record.terms.anchor_sets.keys() == {"3"}


def test_an_entry_of_the_first_release_is_replayed_in_a_later_epoch(tmp_path):
    (tmp_path / "backup.tar").write_bytes(samples.backup_tar(sample := samples.FOLDER / "001"))
    with closing((platform := opened(tmp_path / "home")).store):
        restore(platform, tmp_path / "backup.tar")
        fetch, id = fetcher(Client(platform)), samples.facts(sample)["submission_id"]
        with pytest.raises(PrismError, match="sealed by a release that kept no record"):
            verify_epoch(fetch, None)
        assert json.loads(fetch(f"/v1/submissions/{id}/checkpoint", 0))["files"]
        pipeline.next_pay(platform)
        replayed = verify_epoch(fetch, None)
    assert (replayed.regraded, replayed.paid, replayed.found.waiting) == (1, {}, {})


def test_the_command_needs_only_the_base_install_and_says_what_is_not_revealed(contest, tmp_path):
    (tmp_path / "absent").mkdir()
    for package in (name for names in EXTRAS.values() for name in names):
        (tmp_path / "absent" / f"{package}.py").write_text("raise ModuleNotFoundError(name='-')")
    variables = {"PYTHONPATH": str(tmp_path / "absent"), "PRISM_HOME": str(tmp_path / "none")}

    def prism(*arguments):
        command = [sys.executable, "-P", "-m", "prism_cli", "verify", *arguments]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, done.stdout

    with serve_in_background(contest.platform) as url:
        status, text = prism("--api", url, "--json", "--key", contest.platform.signing_key.hotkey)
        result = json.loads(text)
        assert (status, result["verified"], result["epoch"], result["regraded"]) == (0, True, 4, 2)
        assert {step["status"] for step in result["steps"]} == {"held", "trusted"}
        assert "operator's key" not in str(result["steps"])
        with Downloader(url, print) as client:
            export = f"/v1/submissions/{contest.bob}/export"
            (tmp_path / "export").mkdir()
            unpack_export(client.fetch(export, 10**7), tmp_path / "export")
            with pytest.raises(PrismError, match="over 1,000 bytes"):
                client.fetch(export, 1000)
        with contest.platform.store.write() as tx:
            tx.connection.execute(rounds.update().values(revealed_at_ms=None))
        status, text = prism("--api", url, "--epoch", "2")
    assert status == 3 and "cannot be verified yet" in text and "round 1 is not revealed" in text
    assert "operator's key, as the API says" in text
    status, text = prism(str(tmp_path / "export"))
    assert status == 0 and contest.platform.signing_key.hotkey in text
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("name", ["../out", "/out", "evidence/../../out", "evidence/..", "a.json"])
def test_no_name_from_the_server_but_an_exports_reaches_the_disk(name, tmp_path):
    (tmp_path / "in").mkdir()
    with pytest.raises(PrismError, match="which no export does"):
        unpack_export(zipped({name: b"x"}), tmp_path / "in")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
