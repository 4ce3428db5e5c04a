"""Seeded JSON, written as text so that it has numbers and names that no Python value gives."""

import json
import math
import struct

TEXTS = ["", "a", "NaN", "Infinity", "-Infinity", "nan", "06-01-2024", "2024-06-01", "2024-06-01 10:11:12", "007"]
TEXTS += ["1.5", "true", "null", "{}", "夏のセール", "😀", 'a"\\\n\0\u2028', "[{", ":0.12345678901234567890"]
NAMES = ["a", "b", "c", "d", "a.b", "é", 'q"\\']
ODD_NAMES = ["A", "", "\0", "\ud83d", "_source", "__source", "_rest"]
ODD_NUMBERS = ["-0", "-0.0", "1.0", "1E2", "1e400", "1e-400", "5e-324", "2.5e-324", "1.7976931348623157e308", "0e999"]


def text(chance):
    return json.dumps(chance.choice(TEXTS), ensure_ascii=chance.random() < 0.5)


def integer(chance):
    return str(chance.randrange(-1000, 1000))


def long_integer(chance):
    return str(chance.choice([1, -1]) * (2 ** chance.choice([53, 63, 64]) + chance.randrange(-2, 3)))


def double(chance):
    (number,) = struct.unpack("d", chance.randbytes(8))
    return repr(chance.choice([number if math.isfinite(number) else 0.5, *[chance.random()] * 8]))


def digits(chance):
    whole = str(chance.randrange(-(10 ** chance.randrange(1, 25)), 10 ** chance.randrange(1, 25)))
    fraction = f".{chance.randrange(10 ** chance.randrange(1, 25)):0{chance.randrange(1, 25)}}"
    return whole + chance.choice(["", fraction, fraction, f"{fraction}e{chance.randrange(-330, 310)}"])


COMMON = [text, integer, double, lambda chance: chance.choice(["true", "false"])]
RARE = [
    long_integer,
    digits,
    lambda chance: chance.choice([*ODD_NUMBERS, '"NaN"', '"\\ud83d"', '"\\ude00"', "{}", "[]"]),
]


def maker(chance, oddness, depth=0):
    """Return a function that writes values which are alike, but for a share of odd ones. The outermost are objects."""
    kind = chance.choice(["scalar"] * depth * 2 + ["list", "object"]) if depth else "object"
    scalar = chance.choice(COMMON * 2 + RARE)
    item = maker(chance, oddness, depth + 1) if kind == "list" else None
    names = chance.sample(NAMES, chance.randrange(5)) if kind == "object" else []
    fields = {name: maker(chance, oddness, depth + 1) for name in names}

    def make():
        if depth and chance.random() < 0.1:
            return "null"
        if depth and chance.random() < oddness:
            return chance.choice(COMMON + RARE)(chance)
        if kind == "scalar":
            return scalar(chance)
        if kind == "list":
            return "[" + ", ".join(item() for _ in range(chance.randrange(4))) + "]"
        members = [(name, field()) for name, field in fields.items() if chance.random() < 0.8]
        if chance.random() < oddness:
            members.append((chance.choice(NAMES + ODD_NAMES), integer(chance)))
        chance.shuffle(members)
        return "{" + ",".join(f"{json.dumps(name)}:{value}" for name, value in members) + "}"

    return make
