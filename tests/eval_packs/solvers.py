"""Answers to the generated questions, worked out from their text with none of their code."""

import re
from itertools import product


def _only(answers):
    (answer,) = set(answers)
    return answer


def _numbers(text):
    return [int(number) for number in re.findall(r"\d+", text)]


def mqar(text):
    table, key = re.fullmatch(r"(.*) \. query: (\w+) ->", text).groups()
    return _only(re.findall(rf"\b{key} (\d+)", table))


def copying(text):
    words, _, cue = text.split(" | ")
    return _only(re.findall(rf"\b{cue} (\w+)", words))


def induction(text):
    first, second = re.findall(rf"\b{text.split()[-1]} (\w+)", text)
    return _only([first, second])


def passkey(text):
    return _only(re.findall(rf"{text.rsplit('. ', 1)[1]} (\d+)\.", text))


def arithmetic(text):
    total = int(re.search(r"has (\d+)", text)[1])
    total += sum(int(n) for n in re.findall(r"gets (\d+) more", text))
    total += sum(int(n) * int(each) for n, each in re.findall(r"(\d+) boxes of (\d+)", text))
    return str(total - sum(int(n) for n in re.findall(r"loses (\d+)", text)))


def modular(text):
    a, b, modulus = map(int, re.fullmatch(r"\((\d+) \+ (\d+)\) mod (\d+) =", text).groups())
    return str((a + b) % modulus)


def proofwriter(text):
    name, trait = re.search(r"follow that (\w+) is (\w+)\?", text).groups()
    known = set(re.findall(rf"{name} is (\w+)\.", text))
    rules = re.findall(r"If someone is (\w+), they are (\w+)\.", text)
    for _ in rules:
        known |= {then for condition, then in rules if condition in known}
    return "yes" if trait in known else "no"


def boolean_logic(text):
    expression = re.search(r"What is ((?:true|false|and|or|not|[ ()])+)\?", text)[1]
    return str(eval(expression, {"true": True, "false": False})).lower()


def dyck(text):
    expected = []
    for bracket in text.split(": ")[1].split():
        if bracket in "([{":
            expected.append(")]}"["([{".index(bracket)])
        else:
            assert expected.pop() == bracket
    return expected[-1]


def _is_true(claim, roles):
    named = [roles[word] for word in claim.split() if word in roles]
    if "kind" in claim:
        return len(set(named)) == (1 if "same" in claim else 2)
    role = re.search("knight|knave", claim)[0]
    return role in named if " or " in claim else set(named) == {role}


def knights_knaves(text):
    said = dict(re.findall(r'(\w+) says "(.*?)\."', text))
    worlds = [
        dict(zip(said, roles, strict=True))
        for roles in product(("knight", "knave"), repeat=len(said))
    ]
    (world,) = [
        roles
        for roles in worlds
        if all(_is_true(claim, roles) == (roles[who] == "knight") for who, claim in said.items())
    ]
    name, role = re.search(r"Is (\w+) a (\w+)\?", text).groups()
    return "yes" if world[name] == role else "no"


def s5(text):
    heading, *lines, _ = map(_numbers, text.splitlines())
    ends = []
    for place in heading:
        for line in lines:
            place = line[place]
        ends.append(str(place))
    return " ".join(ends)


SOLVERS = {
    solver.__name__: solver
    for solver in (
        *(mqar, copying, induction, passkey),
        *(arithmetic, proofwriter, boolean_logic, dyck, modular, knights_knaves, s5),
    )
}
