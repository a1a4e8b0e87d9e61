"""Reads a fitted prompt as a careful person would, knowing nothing of how it was made.

Each solver returns every answer that the text supports.
"""

import re

MOVE = r"(\w+) (?:went|walked|ran|moved) to the (\w+)\."
TAKE = r"(\w+) (?:took|picked up) the (\w+)\."
OPPOSITE = {"north": "south", "south": "north", "east": "west", "west": "east"}


def needles(prompt):
    key = re.search(r"number for (\w+ \w+) is$", prompt)[1]
    return set(re.findall(rf"^The number for {key} is (\d{{7}})\.$", prompt, re.MULTILINE))


def variables(prompt):
    values = {}
    for name, source in re.findall(r"^([A-Z]{3}) = (\w+)\.$", prompt, re.MULTILINE):
        assert name not in values
        values[name] = source if source.isdigit() else values[source]
    wanted = re.findall(r"equal (\d+)\?", prompt)[-1]
    return {name for name, value in values.items() if value == wanted}


def keeper(prompt):
    gate = re.search(r"Who keeps gate (\d+)\?\nAnswer:$", prompt)[1]
    return set(re.findall(rf"Gate {gate} is kept by (\w+)\.", prompt))


def story(prompt):
    text, question = re.fullmatch(
        r"(.*)\n</context>\n\nQuestion: (.*)\nAnswer:", prompt.rpartition("<context>\n")[2]
    ).groups()
    moves = re.findall(MOVE, text)
    holders = {thing: person for person, thing in re.findall(TAKE, text)}
    if asked := re.fullmatch(r"Where is (\w+)\?", question):
        return {dict(moves)[asked[1]]}
    if asked := re.fullmatch(r"Where is the (\w+)\?", question):
        return {dict(moves)[holders[asked[1]]]}
    if asked := re.fullmatch(r"Where was the (\w+) just before the (\w+)\?", question):
        route = [room for person, room in moves if person == holders[asked[1]]]
        return {route[i - 1] for i in range(1, len(route)) if route[i] == asked[2]}
    if asked := re.fullmatch(r"What is (\w+) of the (\w+)\?", question):
        way, room = asked.groups()
        direct = re.findall(rf"The (\w+) is {way} of the {room}\.", text)
        return {*direct, *re.findall(rf"The {room} is {OPPOSITE[way]} of the (\w+)\.", text)}
    if asked := re.fullmatch(r"Who gave a (\w+) to (\w+)\?", question):
        return set(re.findall(rf"(\w+) \w+ a {asked[1]} to {asked[2]}\.", text))
    thing, giver = re.fullmatch(r"Who got a (\w+) from (\w+)\?", question).groups()
    return set(re.findall(rf"{giver} \w+ a {thing} to (\w+)\.", text))


SOLVERS = {
    **dict.fromkeys(["niah_mk", "niah_mq", "niah_mv"], needles),
    "vt": variables,
    "qa": keeper,
    **dict.fromkeys(["qa1", "qa2", "qa3", "qa4", "qa5"], story),
}
