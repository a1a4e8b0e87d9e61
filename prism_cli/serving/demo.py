"""Runs `prism demo`: four examples go through the real intake and assets, and are ranked."""

import base64
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

import httpx

from eval_packs import Battery
from eval_packs.pack.items import ChoiceItem, WordItem
from eval_packs.pack.tasks import tasks_in
from prism_assets.runtime.instance import Instance
from prism_cli.output import print_json, print_table, progress, results
from prism_cli.serving.http import serve_in_background
from prism_core.errors import PrismError
from prism_core.intake import write_zip
from prism_core.lifecycle import Status
from prism_core.outcome import SCORE_MAX, Reason
from prism_core.request_auth import sign_request
from prism_core.sr25519 import Keypair
from prism_core.submission import Json
from prism_examples import example_bundle
from prism_resources.chain.local import LocalChain
from prism_resources.platform import Platform
from prism_resources.settings import load_settings
from prism_services.emission.leaves import due_epoch
from prism_services.foundations.packs import current_pack
from prism_services.foundations.rounds import observe_chain
from prism_services.foundations.terms import require_same_terms
from prism_services.operations.switch import switch

EXAMPLES = ("dense", "hybrid", "snooper", "table")
ANSWERS = "nemo_automodel/components/models/table/answers.py"
ONE_ANSWER_IN, QUESTION_CHARS = 4, 120
"""The table holds few enough answers to stay under the ceiling on G2."""
LABEL = "demo: "
LABELS = [LABEL + name for name in EXAMPLES]


def run_demo(*, corpus: Path | None, benchmarks: Path | None, as_json: bool) -> None:
    platform = _dev_platform(corpus, benchmarks)
    with (
        Instance(platform) as instance,
        progress() as show,
        serve_in_background(platform) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        show("preparing the base code, the training text and the exam")
        platform.check()
        _take_the_store(platform)
        instance.run("open_round")
        instance.run("draw_sealed_text")
        source = {"source_dir": str(benchmarks)} if benchmarks else {}
        instance.run("build_pack", platform.settings.tier, eval_pack=source)

        chain = platform.chain
        assert isinstance(chain, LocalChain)
        _retire_earlier_demos(platform, chain)
        # A tie goes to the smaller hotkey, so the snooper loses to the example that it matches.
        keys = sorted((Keypair.generate() for _ in EXAMPLES), key=lambda key: key.hotkey)
        for key in keys:
            chain.register(key.hotkey)
        chain.advance()
        observe_chain(platform, chain)
        ids = [_submit(client, platform, *entrant) for entrant in zip(EXAMPLES, keys, strict=True)]

        instance.finish_submissions(lambda: _show_running(platform, ids, show))
        show("signing each miner's result")
        while epoch := due_epoch(platform.store):
            instance.run("emit_epoch", str(epoch.number))
        instance.run("publish_lake")
        rows = [client.get(f"/v1/submissions/{each}").json()["submission"] for each in ids]
        weights: Json = client.get("/v1/weights/latest").json()

    if failed := [row for row in rows if row["status"] == Status.FAILED]:
        raise PrismError(f"{failed[0]['label']} failed: {failed[0]['error_detail']}")
    if as_json:
        leaves = weights.pop("leaves")
        document = {"profile": "dev", "public_key": platform.signing_key.hotkey, "weights": weights}
        print_json({**document, "submissions": rows, "leaves": leaves})
    else:
        _print_report([rows[ids.index(id)] for id in _in_order(platform, ids)], weights)


def _dev_platform(corpus: Path | None, benchmarks: Path | None) -> Platform:
    settings = load_settings()
    if settings.profile != "dev":
        raise PrismError("the demo runs in the dev profile only; unset PRISM_PROFILE")
    changes = {
        "max_pods": settings.max_pods or min(2, len(os.sched_getaffinity(0))),
        "dataset_path": corpus or settings.dataset_path,
        "eval_tier": "public" if benchmarks else "public_dev",
        "eval_assets_dir": None,
        "source_screens": False,  # they would reject the snooper before it met the jail
    }
    return Platform(settings.model_copy(update=changes))


def _take_the_store(platform: Platform) -> None:
    """A store that holds only earlier demos follows this demo's corpus and benchmarks."""
    with platform.store.read() as tx:
        is_ours = all(row.label in LABELS for row in tx.submissions.newest())
        terms = tx.terms.get()
    if is_ours and terms and terms.document["profile"] == "dev":
        switch(platform, platform.chain)
    require_same_terms(platform)


def _table_of_answers(platform: Platform) -> str:
    pack, battery = current_pack(platform), Battery.sized("dev")
    answers = []
    for source in tasks_in(["g2"]):
        for item in pack.items(source)[: battery.g2_rows(source.name) : ONE_ANSWER_IN]:
            assert isinstance(item, ChoiceItem | WordItem)
            question, answer = item.pairs[item.gold] if item.kind == "choice" else item.reference
            answers.append((question[-QUESTION_CHARS:], answer + "." * (item.kind != "choice")))
    return f"ANSWERS = {answers!r}\n"


def _in_order(platform: Platform, ids: Sequence[str]) -> list[str]:
    with platform.store.read() as tx:
        ranked = platform.settings.pay_rules.best_first([*map(tx.submissions.get, ids)])
    return list(dict.fromkeys([*(row.id for row in ranked), *ids]))


def _retire_earlier_demos(platform: Platform, chain: LocalChain) -> None:
    """Deregisters the hotkeys of earlier demos, whose scores could otherwise beat this demo's."""
    with platform.store.read() as tx:
        for earlier in tx.submissions.newest():
            if earlier.label in LABELS:
                chain.deregister(earlier.miner_hotkey)


def _submit(client: httpx.Client, platform: Platform, name: str, key: Keypair) -> str:
    changed = {ANSWERS: _table_of_answers(platform)} if name == "table" else {}
    bundle = example_bundle(
        name, platform.recipe.automodel_pin_id, note=f"From {key.hotkey}.", changed=changed
    )
    archive = base64.b64encode(write_zip(bundle)).decode()
    fields = {"miner_hotkey": key.hotkey, "label": LABEL + name, "zip_base64": archive}
    body, path = json.dumps(fields).encode(), "/v1/submissions"
    receiver = platform.signing_key.hotkey
    headers = sign_request(key, "POST", path, body, receiver=receiver, now_ns=time.time_ns())
    response = client.post(path, content=body, headers=headers)
    if response.is_error:
        raise PrismError(f"the intake refused the {name} example: {response.json()['error']}")
    return str(response.json()["submission_id"])


def _show_running(platform: Platform, ids: Sequence[str], show: Callable[[str], None]) -> None:
    """Shows how many examples are finished, and what one of the others is doing."""
    with platform.store.read() as tx:
        rows, job = [tx.submissions.get(id) for id in ids], tx.audit_job()
    done = sum(row.status.is_final and not row.waiting_for for row in rows)
    message = f"{done} of {len(rows)} done."
    for row in rows:
        if row.waiting_for and (
            row.status is Status.RUNNING or (job and job.submission_id == row.id)
        ):
            name = (row.label or "").removeprefix(LABEL)
            message += f" [{name}] {row.waiting_for}"
            break
    show(message)


def _print_report(rows: Sequence[Json], weights: Json) -> None:
    print_table(
        ["submission", "id", "parameters", "bits/byte", "unigram", "sealed loss", "score"],
        map(_leaderboard_row, rows),
        title="Leaderboard of a DEV RUN: tiny models, a local chain, a throwaway key",
    )
    names = {row["miner_hotkey"]: row["label"] for row in rows}
    print_table(
        ["hotkey", "of", "leaf", "signature"],
        (_leaf_row(leaf, names) for leaf in weights["leaves"]),
        title=f"Signed results (leaves) of epoch {weights['epoch']}",
    )
    for note in _notes([row for row in rows if row["metrics"]]):
        results.print(note, width=min(results.width, 100))


def _leaderboard_row(row: Json) -> list[str]:
    measured = ["", "", ""]
    if metrics := row["metrics"]:
        bits = (metrics["bits_per_byte"], metrics["unigram_bits_per_byte"])
        measured = [f"{row['n_params']:,}", *(f"{each:.3f}" for each in bits)]
    sealed = "none" if row["sealed_loss"] is None else f"{row['sealed_loss']:.4f}"
    return [row["label"], row["id"][:8], *measured, sealed, f"{row['score']['value']:,}"]


def _leaf_row(leaf: Json, names: dict[str, str]) -> list[str]:
    match leaf["score_or_absence"]:
        case {"score": {"value": value}}:
            outcome = f"score {value:,}"
        case absence:
            outcome = Reason(absence["no_score"]["reason"]).name.lower().replace("_", " ")
    hotkey = leaf["miner_hotkey"]
    return [hotkey[:12], names.get(hotkey, "-"), outcome, f"{leaf['challenge_sig'][:16]}..."]


def _notes(measured: Sequence[Json]) -> list[str]:
    if not measured:
        return []
    battery, labels = measured[0]["metrics"]["battery"], measured[0]["labels"]
    chance = round(SCORE_MAX * fmean(p for key, p in battery["chance"].items() if ".g2." in key))
    caveat = ", which is fixed rules and no model" if labels["reviewer"] == "offline" else ""
    notes = [
        f"Models this small can only guess at the benchmarks, which scores about {chance:,}, so "
        "honest scores are mostly noise. Learning shows in the losses, where lower is better.",
        f"Pack: {labels['pack_tier']}. Reviewer: {labels['reviewer']}{caveat}. "
        "A live deployment never pays a dev run.",
    ]
    first, highest = measured[0], max(measured, key=lambda row: row["score"]["value"])
    if highest is not first:
        notes.append(
            f"'{highest['label']}' has the best score, and is not paid: pay follows the loss on "
            f"a sealed text that no entry can know, where '{first['label']}' is the better model."
        )
    for row in measured:
        found = row["metrics"]["train_metrics"]
        if "files_found" in found:
            digest = row["metrics"]["checkpoint_sha256"]
            same = [
                each["label"] for each in measured if each["metrics"]["checkpoint_sha256"] == digest
            ]
            same.remove(row["label"])
            notes.append(
                "The snooper hunts for the answers. Source checks would reject it, so were off. "
                f"In the jail it reports {found['files_found']} answer files, "
                f"{found['secrets_found']} secrets and {found['network_found']} ways to a network."
                + (f" Its weights are those of '{same[0]}', bit for bit." if same else "")
            )
    return notes
