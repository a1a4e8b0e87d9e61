import pytest

from eval_packs.pack.benchmark_columns import Arc, HellaSwag, Lambada
from eval_packs.pack.words import first_word


@pytest.mark.parametrize(
    ("text", "prompt", "word"),
    [
        ("pass the salt", "pass the", "salt"),
        ('she called, "Ines', "she called,", "Ines"),
        ("a sign that read\n\nClosed", "a sign that read", "Closed"),
        ("it was half-baked", "it was half-", "baked"),
        ("to the café. ", "to the", "café"),
    ],
)
def test_a_model_that_follows_the_text_gets_the_last_word_right(text, prompt, word):
    item = Lambada(text=text).render(0)
    assert (item.prompt, item.word) == (prompt, word)
    assert first_word(text.removeprefix(item.prompt)) == word


def test_hellaswag_loses_its_tags():
    item = HellaSwag(
        activity_label="Home",
        ctx_a="[header] How to nap [title] Lie down",
        ctx_b="then YOU",
        endings=["doze [step] off. ", "jog."],
        label=0,
    ).render(0)
    assert item.pairs[0] == ("Home: How to nap. Lie down Then you", " doze off.")
    assert item.divisors == [9, 4]


def test_a_digit_answer_key_is_a_label_and_not_an_index():
    choices = {"text": ["ice", "sand", "tar"], "label": ["1", "2", "3"]}
    assert Arc(question="Which is cold?", choices=choices, answerKey="1").render(0).gold == 0
