"""G2 through the jail, against lm-evaluation-harness on the same rows: fp32, one thread.

It needs the `bench` extra, and the benchmark rows under PRISM_TEST_DATA. Set PRISM_BENCH_MODELS to
other comma-separated Hub names. A model is made to offer less by withholding its shortcuts.
"""

import contextlib
import importlib
import os
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import torch

from benchmarks.comparison import Comparison
from eval_packs import build_pack, draw_exam
from harness.examiner.__main__ import run_phase
from harness.examiner.exam.answers import answer_choices, answer_generations
from harness.examiner.exam.candidate import open_candidate
from harness.examiner.exam.causality import check_causality
from harness.examiner.train.checkpoint import read_index
from harness.protocol.exam import Choices, Exam, Generate
from harness.protocol.layout import RunFolder
from harness.protocol.order import Host, Order
from harness.runner.weights import load_weights
from prism_core.intake import DEV_PIN_ID
from prism_core.rounds import throwaway_round
from prism_examples import example_bundle
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_resources.tokenizers import gpt2_tokenizer
from prism_services.foundations.battery import hand_battery
from prism_services.foundations.rules import anchors_in_use
from prism_services.operations.examine import staged_pretrained
from prism_services.runs.orders import make_order, staged_inputs, training_subject

ROWS, BATCH_SIZES, TOLERANCE = 25, (1, 4, 16), 5e-3
DISTILGPT2 = "distilbert/distilgpt2"
MODELS = os.environ.get("PRISM_BENCH_MODELS", DISTILGPT2)
DATA = Path(os.environ.get("PRISM_TEST_DATA", "../shared"), "data", "benchmarks")
DENSE = {"d_model": 768, "n_layer": 6, "mlp_hidden": 2432, "n_head": 12}
Baseline = tuple[float, int, dict[tuple[str, str], float]]
"""The best time, its batch size, and the unbatched log-probabilities."""
OFFERS = {
    "mask, positions and cache": ({"shared", "packed", "cache"}, True),
    "forward, with a linear head": ({"shared"}, True),
    "forward only": ({"shared"}, False),
}


def measure() -> Iterator[Comparison]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        platform = Platform(Settings(home=Path(scratch, "home"), jail_threads=1))
        pack = build_pack(
            Path(scratch, "pack"), tier="public", source_dir=DATA, groups=["g2"], rows=ROWS
        )
        with platform.store.read() as tx:
            anchors = anchors_in_use(platform.settings, tx)
        ours, theirs = (
            draw_exam(
                pack,
                seed=bytes(32),
                battery=hand_battery(
                    platform.settings, pack, anchors, ["g2"], reference_logprobs=forced
                ),
            )[0]
            for forced in (False, True)  # lm-eval teacher-forces LAMBADA, and we decode it
        )
        for name in MODELS.split(","):
            with staged_pretrained(platform, name) as (folder, _):
                Host().write(folder.host)
                folder.results.mkdir()
                label, baseline = name.partition("/")[2], _lm_eval(name, theirs)
                yield from (_compare(label, folder, ours, offer, baseline) for offer in OFFERS)
        with _dense_reference(platform) as (folder, model):
            baseline = _lm_eval(DISTILGPT2, theirs, model)
            yield _compare("the dense reference", folder, ours, next(iter(OFFERS)), baseline)


def _compare(
    label: str, folder: RunFolder, exam: Exam, offer: str, baseline: Baseline
) -> Comparison:
    seconds, size, expected = baseline
    return Comparison(
        work=f"G2, {label}: {offer}",
        unit="CPU s",
        ours=_sit(folder, exam, offer, expected),
        baseline=seconds,
        against=f"lm-eval, batch {size}",
    )


@contextlib.contextmanager
def _dense_reference(platform: Platform) -> Iterator[tuple[RunFolder, torch.nn.Module]]:
    """Trains it briefly at distilgpt2's size. Yields its folder, and the same model here."""
    bundle = example_bundle("dense", DEV_PIN_ID)
    subject = training_subject(platform, bundle)
    terms = {"seq_len": 512, "max_params": 10**8, "train_flops_cap": 3e12, "max_train_steps": 10}
    plan = subject.plan.model_copy(update={**terms, "train_hours_cap": 1, "flops_probe_samples": 0})
    changes = {"plan": plan, "arch": DENSE, "preflight": False, "snapshots": False}
    order = make_order(platform, subject.model_copy(update=changes), throwaway_round(), "dense")
    with staged_inputs(platform, order, bundle) as folder:
        shutil.copyfile(gpt2_tokenizer(platform.home.tokenizers), folder.default_tokenizer)
        Host().write(folder.host)
        if run_phase("train", folder):
            raise SystemExit(folder.status("train").read_text())
        sys.path.insert(0, str(folder.tree))
        entry = importlib.import_module("nemo_automodel.components.models.dense.entry")
        index = read_index(folder.checkpoint)
        sizes = {"arch": DENSE, "vocab_size": index.tokenizer.vocab_size}
        model = entry.build_model(plan.model_dump() | sizes).eval()
        load_weights(model, folder.checkpoint, index.model_dump())
        yield folder, model


def _lm_eval(name: str, exam: Exam, instead: torch.nn.Module | None = None) -> Baseline:
    """Asks the model `name`, or another `instead` with that model's tokenizer."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    pairs = [pair for each in exam.requests if isinstance(each, Choices) for pair in each.pairs]
    requests = [Instance("loglikelihood", {}, pair, at) for at, pair in enumerate(pairs)]
    seconds, found = {}, {}
    for size in BATCH_SIZES:
        model = HFLM(name, dtype="float32", device="cpu", batch_size=size)
        if instead is not None:
            model._model_call = torch.no_grad()(instead.forward)
        started = time.process_time()
        found[size] = model.loglikelihood(requests, disable_tqdm=True)
        seconds[size] = time.process_time() - started
        _note(f"lm-eval, {name}, batch {size}: {seconds[size]:.1f} CPU s")
    best = min(seconds, key=seconds.__getitem__)
    return seconds[best], best, {pair: each[0] for pair, each in zip(pairs, found[1], strict=True)}


def _sit(
    folder: RunFolder, exam: Exam, offer: str, expected: dict[tuple[str, str], float]
) -> float:
    shortcuts, has_head = OFFERS[offer]
    order = Order.read(folder.order)
    questions = [each for each in exam.requests if isinstance(each, Choices)]
    prompts = [each for each in exam.requests if isinstance(each, Generate)]
    clock = _clock()
    with open_candidate(folder, order) as candidate:
        candidate.shortcuts &= shortcuts
        if not has_head:
            candidate.call("forget_head", {})
        start_up = clock()
        answer_generations(candidate, prompts)
        answers = answer_choices(candidate, questions)
        seconds = clock() - start_up
    gap = max(
        abs(found - expected[pair])
        for each in questions
        for pair, found in zip(each.pairs, answers[each.id].logprobs, strict=True)
    )
    if gap > TOLERANCE:
        raise SystemExit(f"{offer}: a log-probability is {gap:.2g} from the unbatched one")
    _note(
        f"{offer}: {seconds:.1f} CPU s; {candidate.positions:,} body and "
        f"{candidate.head_positions:,} head positions; "
        f"largest gap {gap:.1g}; start-up {start_up:.1f} s"
    )
    if "packed" in shortcuts:
        started = time.monotonic()
        _, cost = check_causality(
            lambda: open_candidate(folder, order),
            losses=[],
            choices=candidate.take_claims(),
            rng=random.SystemRandom(),
        )
        _note(f"  its audit: {time.monotonic() - started:.1f} s by the clock, {cost:,} positions")
    return seconds


def _clock() -> Callable[[], float]:
    """CPU time from now on, of this process and all that live under it: tracer and jail too."""
    me, started = psutil.Process(), time.process_time()

    def read() -> float:
        inmates = sum(sum(each.cpu_times()[:2]) for each in me.children(recursive=True))
        return time.process_time() - started + inmates

    return read


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
