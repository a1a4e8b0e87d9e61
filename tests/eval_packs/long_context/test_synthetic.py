import math
import re
from collections import Counter, defaultdict

import pytest

from eval_packs.groups.g5_long_context.synthetic import synthetic_questions
from eval_packs.pack.items import QaItem, TextItem
from harness.examiner.exam.fitting import Fitter
from prism_core.errors import PrismError
from tests.eval_packs.long_context.solvers import SOLVERS

KEEPERS = ["Ulf", "Marguerite", "Pim", "Sebastian", "Wren", "Oddvar", "Kit", "Josephine"]
QA = [
    QaItem(
        row=i,
        question=f"Who keeps gate {i}?",
        answers=[name],
        context=f"The wall is old. Gate {i} is kept by {name}. It shuts at dusk.",
    )
    for i, name in enumerate(KEEPERS)
]
INTRUDER = "Later on Ana went to the cellar."
PROSE = " ".join(f"It rained for {i} days\nover the hills." for i in range(12))
FILLER = [TextItem(row=0, text=f"{PROSE} {INTRUDER} Too short.")]


class FourCharacters:
    def encode(self, text):
        return range(math.ceil(len(text) / 4))


def draw(seed, size, filler=FILLER, qa=QA):
    return synthetic_questions(str(seed).encode(), size, filler=filler, qa=qa)


def choices(question):
    return [continuation.strip() for _, continuation in question.item.pairs]


def gold(question):
    return choices(question)[question.item.gold]


def tail(question):
    return question.item.pairs[0][0]


@pytest.fixture(scope="module")
def live():
    return draw(0, "live")


@pytest.fixture(scope="module")
def many():
    return [draw(seed, "dev") for seed in range(100)]


def test_each_fitted_prompt_supports_the_gold_and_no_other_choice(live, many):
    for questions, fillers in [live, *many[:10]]:
        fitter = Fitter(FourCharacters(), fillers)
        for question in questions:
            prompt = fitter.prefix(question.fit, tail(question)) + tail(question)
            assert SOLVERS[question.task](prompt) & set(choices(question)) == {gold(question)}
            assert question.length - 25 < len(prompt) / 4 <= question.length


def test_live_has_the_whole_grid_with_two_draws_a_cell(live):
    questions, _ = live
    haystacks = {q.fit.model_dump_json(): q.cluster for q in questions}
    cells = Counter(haystacks.values())
    short = [4096, 8192, 16384]
    grid = {
        **dict.fromkeys(["niah_mk", "vt"], (*short, 32768, 65536)),
        **dict.fromkeys(["niah_mq", "niah_mv", "qa"], (*short, 32768)),
        **dict.fromkeys(["qa1", "qa2", "qa3", "qa4", "qa5"], short),
    }
    assert cells == {f"{probe}@{length}": 2 for probe in grid for length in grid[probe]}
    assert Counter(q.metric for q in questions) == {
        "org.g5.ruler_acc": 10 + 8 * 4 + 8 * 4 + 10 * 5 + 8,
        "org.g5.babilong_acc": 30,
    }
    assert len({(q.task, q.item.row) for q in questions}) == len(questions)
    assert all(q.cluster == f"{q.stratum}@{q.fit.tokens}" for q in questions)


def test_dev_asks_every_probe_in_few_positions(many):
    questions, _ = many[0]
    assert {q.cluster for q in questions} == {f"{p}@{n}" for p in SOLVERS for n in (256, 512)}
    assert sum(q.length * len(q.item.pairs) for q in questions) <= 70_000


def test_the_seed_alone_decides_the_questions(many):
    assert draw(0, "dev") == many[0] != many[1]


def test_every_choice_occurs_in_the_evidence(live):
    for question in live[0]:
        evidence = " ".join(text for _, text in question.fit.evidence)
        assert all(choice in evidence for choice in choices(question))


def test_filler_holds_no_choice_and_is_named_for_nothing(live):
    questions, fillers = live
    words = {name: set(re.findall(r"\w+", " ".join(pool))) for name, pool in fillers.items()}
    assert all(words[q.fit.filler].isdisjoint(choices(q)) for q in questions)
    assert all(re.fullmatch("[0-9a-f]{16}", name) for name in fillers)
    assert fillers.keys().isdisjoint(draw(1, "live")[1])


BLIND_RULES = {
    "listed first": lambda text, offered: offered[0],
    "longest": lambda text, offered: max(offered, key=len),
    "smallest": lambda text, offered: min(offered),
    "mentioned first": lambda text, offered: min(offered, key=text.find),
    "mentioned last": lambda text, offered: max(offered, key=text.rfind),
    "commonest": lambda text, offered: max(offered, key=text.count),
    "rarest": lambda text, offered: min(offered, key=text.count),
}


@pytest.mark.parametrize("rule", BLIND_RULES)
def test_a_rule_that_ignores_the_question_stays_at_chance(many, rule):
    hits, chance = defaultdict(list), {}
    for questions, _ in many:
        for question in {q.cluster: q for q in questions}.values():  # a haystack's slots correlate
            text = " ".join(text for _, text in question.fit.evidence) + tail(question)
            hits[question.task].append(BLIND_RULES[rule](text, choices(question)) == gold(question))
            chance[question.task] = 1 / len(question.item.pairs)
    for probe, p in chance.items():
        n = len(hits[probe])
        assert abs(sum(hits[probe]) / n - p) < 3.5 * math.sqrt(p * (1 - p) / n), probe


def test_slots_of_one_haystack_do_not_give_each_other_away(live):
    haystacks = defaultdict(list)
    for question in live[0]:
        haystacks[question.fit.model_dump_json()].append(question)
    shared = [slots for slots in haystacks.values() if len(slots) > 1]
    assert {slots[0].task for slots in shared} == {"niah_mq", "niah_mv", "vt"}
    for slots in shared:
        offers = Counter(choice for slot in slots for choice in choices(slot))
        assert len(set(offers.values())) == 1
        assert not any(choice in tail(slot) for slot in slots for choice in offers)


def test_filler_that_is_all_part_of_a_story_is_refused():
    with pytest.raises(PrismError, match="no usable sentence"):
        draw(0, "dev", filler=[TextItem(row=0, text=INTRUDER)])


def test_answers_that_contain_one_another_are_not_offered_together():
    names = ["Kit", "the Kit", "Kit Marlowe", "Pim", "Wren"]
    rows = [row.model_copy(update={"answers": [n]}) for row, n in zip(QA, names, strict=False)]
    with pytest.raises(PrismError, match="4 different answers"):
        draw(0, "dev", qa=rows)


def test_prose_fills_in_when_all_questions_share_one_paragraph():
    context = " ".join(row.context for row in QA)
    questions, fillers = draw(0, "live", qa=[r.model_copy(update={"context": context}) for r in QA])
    fit = next(q.fit for q in questions if q.task == "qa")
    assert [text for _, text in fit.evidence] == [f"Document: {context}"]
    assert fillers[fit.filler][0] == "Document: It rained for 0 days over the hills."
