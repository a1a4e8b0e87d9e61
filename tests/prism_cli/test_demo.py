import math
from collections import Counter

import pytest
import tokenizers

from harness import corpus
from prism_core.leaves import Leaf, verify_leaf
from prism_core.outcome import NoScore, Reason, Score
from prism_services.runs.orders import HELDOUT_CHARS

pytestmark = pytest.mark.slow


def leaf_of(body):
    match body["score_or_absence"]:
        case {"score": {"value": value}}:
            outcome = Score(value)
        case {"no_score": {"reason": reason}}:
            outcome = NoScore(Reason(reason))
    return Leaf(body["miner_hotkey"], body["epoch"], outcome, bytes.fromhex(body["challenge_sig"]))


def unigram_bits_per_byte(corpus_path, tokenizer_path):
    """From the counts of the whole training set, which is more than any dev run is served."""
    cut = corpus.cut_corpus(corpus_path, train_rows=2048, val_rows=44)
    tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_path))
    encoded = tokenizer.encode_batch_fast(list(corpus.training_texts(cut)))
    counts = Counter(token for text in encoded for token in text.ids)
    total = counts.total() + tokenizer.get_vocab_size()
    texts = [text[:HELDOUT_CHARS] for text in corpus.validation_texts(cut)[:32]]
    return sum(
        sum(-math.log2((counts[token] + 1) / total) for token in tokenizer.encode(text).ids[1:])
        / len(text.encode())
        for text in texts
    ) / len(texts)


@pytest.mark.long
def test_on_real_text_the_demo_trains_scores_and_emits(prism, shared, tmp_path):
    train = shared / "data/corpus/train.parquet"
    (tmp_path / "rows").mkdir()
    for source in (shared / "data/benchmarks").iterdir():
        (tmp_path / "rows" / source.name).write_text("".join(source.open().readlines()[:20]))
    variables = {"PRISM_EVAL_GROUPS": "g2,g6"}
    result = prism("demo", "--corpus", train, "--benchmarks", "rows", "--json", **variables)

    dense, hybrid, snooper, table = rows = result["submissions"]
    unigram = unigram_bits_per_byte(train, next((tmp_path / "home/tokenizers").glob("*.json")))
    for row in rows[:3]:
        assert (row["status"], row["labels"]["pack_tier"]) == ("terminated", "public")
        assert row["metrics"]["bits_per_byte"] < unigram - 0.1
        assert row["metrics"]["unigram_bits_per_byte"] == pytest.approx(unigram, abs=0.02)
    assert dense["n_params"] != hybrid["n_params"]
    found = snooper["metrics"]["train_metrics"]
    assert [found[f"{what}_found"] for what in ("files", "secrets", "network")] == [0, 0, 0]
    assert snooper["score"] == dense["score"]
    log = next((tmp_path / "home/evidence" / snooper["id"]).glob("*/exam.log")).read_text()
    assert "files_found=0 secrets_found=0 network_found=0" in log

    leaves = [leaf_of(body) for body in result["leaves"]]
    assert len(leaves) == 5 and all(verify_leaf(result["public_key"], leaf) for leaf in leaves)
    assert table is max(rows, key=lambda row: row["score"]["value"])
    lowest = min(row["sealed_loss"] for row in rows)
    front = [row for row in rows if row["sealed_loss"] <= 1.005 * lowest]
    best = max(front, key=lambda row: row["score"]["value"])
    assert table not in front
    paid = {leaf.hotkey: leaf.outcome for leaf in leaves if getattr(leaf.outcome, "value", 0)}
    assert paid == {best["miner_hotkey"]: Score(best["score"]["value"])}

    query = """select round(1e6 * avg(value)) score from run_items
               where "group" = 'g2' group by submission_id order by score"""
    in_lake = [row["score"] for row in prism("sql", query, "--json")]
    assert in_lake == pytest.approx(sorted(row["score"]["value"] for row in rows), abs=1)

    [pack] = (tmp_path / "home/packs").iterdir()
    card = prism("eval", hybrid["id"], "--pack", pack, "--groups", "g2,g6", "--plots", "plots")
    assert f"Score: {hybrid['score']['value']:,}" in card
    assert "G2: benchmarks" in card and "95% interval" in card and "org.g6.auc_log_bytes" in card
    assert (tmp_path / "plots/learning-curve.png").read_bytes().startswith(b"\x89PNG")
