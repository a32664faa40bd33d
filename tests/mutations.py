"""Seeded damage to documents and to bytes."""

import copy
import json
import os
import re

EFFORT = int(os.environ.get("HISTLIKE_FUZZ", "1"))
ODD = [
    *(None, True, False, 0, -1, 1, 2, 0.5, -0.0, 5e-324, 1e-300, 1e-160, 1e18, 1e160, 1e308),
    *(-1e308, 2**63, 10**400, float("nan"), float("inf"), [], {}, [[]], [None], [0, 0], [[1, 0]]),
    *("", " ", "-", "/", "~", "0", "mu", "lumi", "a\0b", "\ud800", "$\\x$", "../x", "mu[9]", "é"),
    *("/channels/-", "/channels/0", "/channels/00", "/parameters/0", "histlike-1", "move", "copy"),
]
TOKENS = [
    *"+-*/(),[]'. ^",
    *("**", "0", "-1", "1e308", "1e-320", "9" * 400, "1j", "True", "pi", "[0]", "[True]", "*0"),
    *("sqrt(", "log(", "exp(", "tan(", "abs(", "pow(", "/0", "**-1", "**.5", "**1e9", "é", "if"),
]
FACTORS = [0, -1, 1e-300, 1e-20, 1e-6, 0.01, 100, 1e6, 1e9, 1e150]
# The first are what a reader may take for a number.
WORDS = [
    *(
        "0",
        "-0",
        "-1",
        "1",
        "2",
        "0.5",
        "1e-320",
        "1e-30",
        "1e9",
        "1e18",
        "1e160",
        "1e308",
        "1e999",
    ),
    *("nan", "inf", "-inf", "9" * 400, "9" * 5000, "1_0", "0x10", "١", "²", "1,5", "1e", "-1e30"),
    *(
        "",
        "-",
        "*",
        "#",
        '"',
        "\0",
        "\r",
        "é",
        "$MASS",
        "$X",
        "@0",
        "@9",
        "0/0",
        "(",
        "[",
        "]",
        ".",
    ),
    *("a" * 300, "(a*)*b", "r", "MH", "data_obs", "..", "[0,0]", "[1,0]", "%s{}", "&", "*a", "!!x"),
]
N_NUMBERS = WORDS.index("")


def slots(value):
    """Yield every container with each of its keys. Of a list of numbers, one will do."""
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        for key in keys:
            if isinstance(key, str) or key < 2 or isinstance(value[key], dict | list):
                yield value, key
                yield from slots(value[key])


def mutated(document, random):
    """Return a copy with up to three values replaced, scaled, removed, repeated or misplaced."""
    document = json.loads(json.dumps(document))
    for _ in range(random.choice([1, 1, 2, 3])):
        if not (found := list(slots(document))):
            break
        parent, key = random.choice(found)
        old, how = parent[key], random.randrange(8)
        if how == 0:
            del parent[key]
        elif how == 1 and isinstance(parent, list):
            parent.insert(key, copy.deepcopy(old))
        elif how == 1:
            parent[random.choice([each for each in ODD if isinstance(each, str)])] = parent.pop(key)
        elif how == 2:
            parent[key] = copy.deepcopy(random.choice(ODD))
        elif how > 4 and isinstance(old, str):
            at = random.randint(0, len(old))
            parent[key] = old[:at] + random.choice(TOKENS) + old[at + random.randrange(2) :]
        elif how > 3 and type(old) in (int, float) and abs(old) < 1e308:
            parent[key] = (old or 1) * random.choice([0, -1, 1e-300, 1e-20, 1e9, 1e150, 1e300])
        else:
            alike = [p[k] for p, k in found if how == 3 or type(p[k]) is type(old)]
            parent[key] = copy.deepcopy(random.choice(alike))
    return document


def resized(document, random):
    """Return a copy in which one or two numbers are far larger or smaller, negative or 0."""
    document = json.loads(json.dumps(document))
    numbers = [(p, k) for p, k in slots(document) if type(p[k]) in (int, float)]
    for parent, key in random.sample(numbers, random.randint(1, 2)):
        parent[key] = (parent[key] or 1) * random.choice(FACTORS)
    return document


def retyped(text, random):
    """Return a text with up to three words or lines replaced, removed, repeated or misplaced."""
    lines = [re.split(r"""([\s,;"<>=:/\[\]()]+)""", line) for line in text.split("\n")]
    words = [word for line in lines for word in line[::2]]
    for _ in range(random.choice([1, 1, 2, 3])):
        row = random.randrange(len(lines))
        line, how = lines[row], random.randrange(8)
        at = 2 * random.randint(0, len(line) // 2)
        if how == 0:
            lines[row] = [""]
        elif how == 1:
            lines.insert(random.randrange(len(lines)), list(line))
        elif how == 2:
            line[at] = random.choice(words)
        elif how == 3:
            line[at] += random.choice([*TOKENS, f" {line[at]}", f",{line[at]}"])
        elif how == 4:
            line[max(at - 1, 0)] = random.choice(WORDS)
        else:
            numbers = [(each, i) for each in lines for i, w in enumerate(each) if w[:1].isdigit()]
            line, at = random.choice(numbers) if how > 5 and numbers else (line, at)
            line[at] = random.choice(WORDS[: N_NUMBERS if how > 5 else None])
    return "\n".join(map("".join, lines))


def damaged(content, random):
    """Return bytes with a few changed, cut out or repeated. Headers are at the ends."""
    content = bytearray(content)
    for _ in range(random.randint(1, 3)):
        at = random.choice([1, -1]) * random.randrange(random.choice([200, len(content)]))
        at %= len(content)
        piece = content[at : at + random.randint(1, 40)]
        if random.randrange(4):
            content[at] = random.choice([0, 255, random.randrange(256), *b"17"])
        else:
            content[at : at + len(piece)] = piece * random.choice([0, 2])
    return bytes(content)
