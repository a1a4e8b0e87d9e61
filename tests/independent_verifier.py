"""Checks an export with the standard library and nothing of PRISM's.

It is written from docs/evidence.md and the docstring of prism_core/evidence.py alone.

python tests/independent_verifier.py DIR
"""

import hashlib
import itertools
import json
import math
import struct
import sys
from fractions import Fraction
from pathlib import Path

G2 = "hellaswag arc_easy arc_challenge piqa winogrande boolq lambada_strict obqa"
ANSWER = {"choice": "gold", "word": "word", "line": "answers"}
LITTER = {".DS_Store", "__MACOSX", "Thumbs.db", "desktop.ini"}


def require(holds, complaint):
    if not holds:
        sys.exit(complaint)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def mean(numbers):
    return sum(numbers) / len(numbers) if numbers else 0


def read_files(folder):
    files = {}
    for path in folder.iterdir():
        if path.name not in LITTER and not path.name.startswith("._"):
            plain = path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1
            require(plain, f"{path.name} is not a plain file")
            files[path.name] = path.read_bytes()
    listed = {
        each["path"]: (each["size"], each["sha256"])
        for each in json.loads(files["manifest.json"])["files"]
    }
    for name in (listed.keys() | files.keys()) - {"manifest.json"}:
        found = (len(files[name]), sha256(files[name])) if name in files else None
        require(found == listed.get(name), f"{name} does not match the manifest")
    return files


def plain_words(text):
    kept = "".join(c for c in text.lower() if c.isalnum() or c.isspace())
    return " ".join(word for word in kept.split() if word not in ("a", "an", "the"))


def value_of(entry, answer):
    if entry["kind"] != "text":
        return float(is_right(entry, answer))
    usable = answer.get("kind") == "loss" and 0 < answer["tokens"] < 2**32
    nats = answer["span_nats" if entry["key_tokens"] else "nats"] if usable else None
    if nats is None or not (0 <= nats < 1e12 and 0 <= answer["nats"] < 1e12):
        return 8.0
    return nats / math.log(2) / entry["utf8_bytes"] + 0.0


def is_right(entry, answer):
    if entry["kind"] == "line":
        lines = answer["text"].strip().splitlines() if answer.get("kind") == "generate" else []
        said = plain_words(lines[0]) if lines else ""
        return any(plain_words(each) and plain_words(each) in said for each in entry["answers"])
    if entry["kind"] == "word":
        pieces = answer["text"].split() if answer.get("kind") == "generate" else []
        runs = itertools.groupby(pieces[0] if pieces else "", str.isalnum)
        return next(("".join(run) for is_word, run in runs if is_word), None) == entry["word"]
    logprobs = answer["logprobs"] if answer.get("kind") == "choices" else []
    if len(logprobs) != len(entry["order"]) or any(each > 0 for each in logprobs):
        return False
    costs = [
        (-logprob / entry["divisors"][choice], choice)
        for choice, logprob in zip(entry["order"], logprobs, strict=True)
    ]
    return min(costs)[1] == entry["gold"]


def g2_lattice(graded):
    total, tasks = 0.0, 0
    for name in G2.split():
        wanted = ("g2", f"org.g2.{name}_acc")
        values = [value for entry, value in graded if (entry["group"], entry["metric"]) == wanted]
        total, tasks = total + mean(values), tasks + bool(values)
    return math.floor(Fraction(total / tasks * 1_000_000) + Fraction(1, 2))


def phase_finding(execution, canary):
    if execution is None:
        return "not_live"
    seen = execution["traces"]["probe_seen"] if execution["traces"] else []
    if execution["metered_tokens"] <= 0 and not ("file" in seen and "process" in seen):
        return "not_live"
    if execution["canary"] != canary:
        return "replayed_results"
    return "over_time_limit" if execution["wall_s"] > execution["limit_s"] + 5 else None


def leaks(audit):
    if audit is not None:  # halving each limit is the same as doubling each gap
        times = 2 if audit.get("precision") == "fp32" else 1
        lists = {name: gaps for name, gaps in audit.items() if name != "precision"}
        audit = {name: [gap and times * gap for gap in gaps] for name, gaps in lists.items()}
    if audit is None or any(None in gaps for gaps in audit.values()):
        return True
    gains = max(mean(audit[f"{name}_gaps"]) for name in ("loss", "key", "snapshot"))
    return gains > 0.02 or mean([abs(gap) for gap in audit["choice_gaps"]]) > 0.25


def is_over_budget(subject, training):
    budget = training["budget"]
    spent = budget["flops_attested"] / subject["plan"]["train_flops_cap"]
    passes = max(1, budget.get("tokens_passed", 0) / max(1, budget["tokens_seen"]))
    reference = subject.get("reference_efforts", {}).get(training["gpu_type"], {}).get("tensor_s")
    tensor_s = training.get("effort", {}).get("tensor_s")
    return (
        spent / passes > 1 or spent > 1.02 or bool(reference and (tensor_s or 0) / reference > 1.5)
    )


def is_over_ceiling(points, key, responses, graded):
    texts = ({**text, "kind": "text", "key_tokens": False} for text in key["heldout"])
    loss = mean([value_of(text, responses["answers"].get(text["id"], {})) for text in texts])
    loss = min(max(loss, points[0][0]), points[-1][0])
    (x0, y0), (x1, y1) = next(pair for pair in itertools.pairwise(points) if loss <= pair[1][0])
    tasks = [
        some
        for name in G2.split()
        if (
            some := [
                (e, v)
                for e, v in graded
                if (e["group"], e["metric"]) == ("g2", f"org.g2.{name}_acc")
            ]
        )
    ]
    chance = mean([mean([1 / len(e["order"]) if "order" in e else 0 for e, _ in t]) for t in tasks])
    luck = math.sqrt(sum(1 / len(task) for task in tasks)) / len(tasks)
    limit = y0 + (y1 - y0) * (loss - x0) / (x1 - x0) + chance - 0.3125 + luck
    return mean([mean([value for _, value in task]) for task in tasks]) > limit


def finding_codes(order, training, responses, hashes):
    plan, budget = order["subject"]["plan"], training["budget"]
    spent = budget["flops_attested"] / plan["train_flops_cap"]
    applies = {
        "replayed_results": (responses["exam_sha256"], training["checkpoint_sha256"]) != hashes,
        "flops_over_budget": is_over_budget(order["subject"], training),
        "spend_below_floor": spent < plan["min_spend_fraction"]
        and budget["binding_cap"] == "none"
        and budget["tokens_seen"] > 0
        and not training["claimed_counters"],
        "missing_telemetry_hooks": training["telemetry"]["report_count"] == 0,
        "non_causal_label_leak": leaks(responses["causality"]),
    }
    codes = {code for code, holds in applies.items() if holds}
    for phase, report in (("train", training), ("exam", responses)):
        codes.add(phase_finding(report["execution"], order["probes"][phase]["canary"]))
    return sorted(codes - {None})


def correct(entries, corrections):
    by_place = {(e["group"], e["task"], e["row"]): e for e in entries if e["kind"] in ANSWER}
    for each in corrections:
        entry = by_place.get((each["group"], each["task"], each["row"]))
        require(entry, "a correction fits no entry")
        entry[ANSWER[entry["kind"]]] = each["answer"]


def replay(files, corrections=()):
    """The digest, and the `benchmarks` score before any verdict."""
    order, key, training, responses = (
        json.loads(files[f"{name}.json"]) for name in ("order", "key", "training", "responses")
    )
    correct(key["entries"], corrections)
    exam, artifact = sha256(files["exam.json"]), sha256(files["checkpoint.index.json"])
    graded = [
        (entry, value_of(entry, responses["answers"].get(entry["id"], {})))
        for entry in key["entries"]
    ]
    codes, lattice = finding_codes(order, training, responses, (exam, artifact)), g2_lattice(graded)
    points = order["subject"].get("g2_ceiling")
    if points and is_over_ceiling(points, key, responses, graded):
        codes = sorted([*codes, "inconsistent_metrics"])

    def line(*fields):
        return ("\t".join(map(str, fields)) + "\n").encode()

    lines = [line("prism-replay", 1), line("exam", exam), line("grader", 1)]
    lines += [line("artifact", artifact), *(line("finding", code) for code in codes)]
    lines.append(line("g2", lattice))
    lines += sorted(
        line("item", e["group"], e["task"], e["row"], e["metric"], struct.pack(">d", value).hex())
        for e, value in graded
    )
    return sha256(b"".join(lines)), 0 if codes else lattice


def verify(root):
    claims = json.loads((root / "export.json").read_bytes())
    require(claims["format"] == 1, "export.json is in another format")
    for round in filter(None, (claims["launch_round"], claims["exam_round"])):
        require(sha256(bytes.fromhex(round["seed"])) == round["commitment"], "a seed is wrong")
    files = read_files(root / "evidence")
    require(sha256(files["manifest.json"]) == claims["manifest_sha256"], "manifest.json is wrong")
    if (result := claims["result"]) is None:
        return {"replay_digest": None, "score": None}
    digest, score = replay(files, result.get("corrections", ()))
    require(digest == result["replay_digest"], "the claimed digest is wrong")
    if result.get("scoring_mode", "benchmarks") != "benchmarks" or result["score"] is None:
        return {"replay_digest": digest, "score": None}
    score = score if result["verdict"]["verdict"] == "clean" else 0
    require(score == result["score"], "the claimed score is wrong")
    return {"replay_digest": digest, "score": score}


if __name__ == "__main__":
    print(json.dumps(verify(Path(sys.argv[1]))))
