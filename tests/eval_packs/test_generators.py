import hashlib
import math
import re
from collections import Counter, defaultdict

import pytest

from eval_packs.exam.questions import choice_item
from eval_packs.groups.generated.families import generate
from tests.eval_packs.blind import best_blind_accuracy, chance
from tests.eval_packs.solvers import SOLVERS

SEED = b"a round's seed"
G3 = ("mqar", "copying", "induction", "passkey")
G4 = ("arithmetic", "proofwriter", "boolean_logic", "dyck", "modular", "knights_knaves")
GROUPS = ("g3", "g4")


@pytest.fixture(scope="module")
def items():
    by_task = defaultdict(list)
    for group in GROUPS:
        for question in generate(group, SEED, 2000):
            by_task[question.task].append(question.item)
    return dict(by_task)


def choices_of(item):
    return [continuation.removeprefix(" ") for _, continuation in item.pairs]


def test_each_key_gets_its_count_and_s5_a_quarter():
    assert Counter(q.metric for q in generate("g3", SEED, 24)) == {
        f"org.g3.{task}_acc": 24 for task in G3
    }
    assert Counter(q.metric for q in generate("g4", SEED, 24)) == {
        **{f"org.g4.{task}_acc": 24 for task in G4},
        "g4.s5.acc": 6,
    }


def test_variants_take_turns_and_each_item_is_a_cluster():
    asked = [q for q in generate("g3", SEED, 4) if q.task == "mqar"]
    assert [(q.group, q.item.row, q.cluster) for q in asked] == [
        ("g3", 0, "mqar/n4#0"),
        ("g3", 1, "mqar/n8#1"),
        ("g3", 2, "mqar/n16#2"),
        ("g3", 3, "mqar/n4#3"),
    ]


@pytest.mark.parametrize("task", [*G3, *G4, "s5"])
def test_the_text_alone_leads_to_the_gold_choice(items, task):
    for item in items[task][:400]:
        assert SOLVERS[task](item.pairs[0][0]) == choices_of(item)[item.gold], item


@pytest.mark.parametrize("task", [*G3, *G4, "s5"])
def test_no_blind_rule_beats_chance(items, task):
    guess = chance(items[task])
    standard_error = math.sqrt(guess * (1 - guess) / len(items[task]))
    # Some two hundred rules are tried over all tasks, so three standard errors would be reached.
    assert best_blind_accuracy(items[task]) < guess + 4 * standard_error


@pytest.mark.parametrize("task", [*G3, *G4, "s5"])
def test_choices_are_distinct_spaced_and_divided_alike(items, task):
    for item in items[task][:400]:
        assert len(set(item.pairs)) == len(item.pairs)
        assert all(re.match(r"\S \S", context[-1] + choice) for context, choice in item.pairs)
        assert len(set(item.divisors)) == 1
        if set(choices_of(item)) not in ({"yes", "no"}, {"true", "false"}):
            assert len(set(map(len, choices_of(item)))) == 1


@pytest.mark.parametrize(
    ("task", "times"),
    [("mqar", 1), ("copying", 1), ("induction", 2), ("passkey", 1), ("arithmetic", 0)],
)
def test_every_choice_occurs_equally_often_in_the_context(items, task, times):
    for item in items[task][:400]:
        words = re.findall(r"\w+", item.pairs[0][0])
        assert {words.count(choice) for choice in choices_of(item)} == {times}


def test_the_trait_asked_about_is_mentioned_once_whatever_the_answer(items):
    for item in items["proofwriter"][:400]:
        facts, trait = re.match(r"(.*)\n.* (\w+)\?", item.pairs[0][0]).groups()
        assert re.findall(r"\w+", facts).count(trait) == 1


@pytest.mark.parametrize(
    "leaks",
    [
        pytest.param([("", "a b c", 2), ("", "c a b", 2), ("", "b c a", 2)], id="position"),
        pytest.param([("", "aaa b", 0), ("", "a bbb", 1)], id="length"),
        pytest.param([("", "11 12 19", 1), ("", "9 8 10", 0), ("", "7 2 3", 2)], id="median"),
        pytest.param([("", "11 12", 1), ("", "14 15", 0)], id="parity"),
        pytest.param([("", "1 5 7 8", 1), ("", "2 3 9 5", 3)], id="nearest the mean"),
        pytest.param([("a a b", "a b", 0), ("c d d", "c d", 1)], id="frequency"),
        pytest.param([("a b b a", "a b", 0), ("d c", "c d", 1)], id="first seen"),
        pytest.param([("a b b a", "a b", 0), ("c d", "c d", 1)], id="last seen"),
        pytest.param([("", "yes nah", 0), ("", "zzz yes", 1)], id="fixed word"),
        pytest.param([("( [", ") ]", 1), ("[ (", ") ]", 0)], id="last opener"),
    ],
)
def test_the_blind_rules_find_a_planted_leak(leaks):
    planted = [choice_item(0, context, choices.split(), gold) for context, choices, gold in leaks]
    assert best_blind_accuracy(planted) == pytest.approx(1)


@pytest.mark.parametrize(
    ("group", "digest"), [("g3", "ef384936d111436c"), ("g4", "4562a35dbb46285f")]
)
def test_a_seed_gives_the_same_questions_on_every_python(group, digest):
    asked = [(q.cluster, q.item.pairs, q.item.gold) for q in generate(group, SEED, 24)]
    assert hashlib.sha256(repr(asked).encode()).hexdigest()[:16] == digest


@pytest.mark.parametrize("group", GROUPS)
def test_another_seed_gives_other_questions(items, group):
    repeats = Counter(
        q.task for q in generate(group, b"another", 24) if q.item == items[q.task][q.item.row]
    )
    assert max(repeats.values(), default=0) <= 1


@pytest.mark.parametrize("group", GROUPS)
def test_more_items_change_none_of_the_earlier_ones(items, group):
    assert all(q.item == items[q.task][q.item.row] for q in generate(group, SEED, 24))


@pytest.mark.parametrize(
    ("group", "per_key", "cause"), [("g2", 24, "not 'g2'"), ("g3", 0, "at least one item")]
)
def test_a_request_that_cannot_be_met_is_refused(group, per_key, cause):
    with pytest.raises(ValueError, match=cause):
        generate(group, SEED, per_key)
