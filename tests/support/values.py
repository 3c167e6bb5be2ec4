"""Generated JSON that is hard to keep, and a reader of it that shares no code with ours."""

import json
from decimal import Decimal

LONG = "1234567890123456.78"
_EDGES = [
    *(LONG, "0.1", "19.90", "-0.0", "4.0", "1e23", "0.00000001", "0.100000000000000001"),
    *("1e400", "-1E-400", "5e-324", "3e-324", "1.7976931348623159e308", "9007199254740993"),
    *("1234567890123456.25", "9007199254740993.0", "1.2345678901234567891e19", "9" * 2000),
]
_PIECES = [
    *"a \t\r\n\"'\\/%?;<&é中😀\u0301\x7f\x85\xa0\u2028\u202e\ufeff\uffff\x1b",
    *("\r\n", "${payload.n}", "{{payload}}", "decrypted:key", "\\u0000", "null", "01234", "1e3"),
]


def number(dice):
    """As JSON text, like the two below."""
    whole = dice.randrange(-(10 ** (size := dice.randint(1, 45))), 10**size)
    decimal = f"{whole}.{dice.randrange(10 ** dice.randint(1, 30))}"
    scaled = f"{decimal}e{dice.randint(-500, 500)}"
    return dice.choice([str(whole), decimal, scaled, repr(dice.random()), dice.choice(_EDGES)])


def text(dice):
    chosen = "".join(dice.choices(_PIECES, k=dice.randint(0, 8)))
    return json.dumps(chosen, ensure_ascii=dice.random() < 0.5)


def value(dice, depth=3):
    parts = (value(dice, depth - 1) for _ in range(dice.randint(0, 4)))
    match dice.choice(["number", "number", "text", "word", *["list", "object"] * depth]):
        case "number":
            return number(dice)
        case "text":
            return text(dice)
        case "word":
            return dice.choice(["true", "false", "null"])
        case "list":
            return f"[{','.join(parts)}]"
    fields = (f'"{place}{text(dice)[1:]}:{part}' for place, part in enumerate(parts))
    return f"{{{','.join(fields)}}}"


def document(dice, size=60):
    return f'{{"edges":[{",".join(_EDGES)}],"more":[{",".join(value(dice) for _ in range(size))}]}}'


def exactly(written, *, signed_zero=True):
    """The value, with each number in a form that only the same number equals."""

    def exact(digits):
        found = Decimal(digits)
        return found.as_integer_ratio(), found.is_signed() and (signed_zero or bool(found))

    return json.loads(written, parse_int=exact, parse_float=exact)
