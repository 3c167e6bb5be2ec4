"""Which Python type a number has, and that its value is the one that was written."""

import random
from decimal import Decimal

import pytest

from tests.support import values
from tests.support.values import LONG, exactly
from tests.support.workflows import chain, node, run
from yukta.graph import parse_document
from yukta.model import BadInput, copy_json, encode_json, encode_json_lines, json_decoder, read_json
from yukta.server.web._text import write


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        *[(text, float) for text in ["19.90", "-0.0", "1E5", "0.30000000000000004", "0e999"]],
        *[(text, float) for text in ["5e-324", "1.500000000000000000000", "1e23"]],
        *[(text, Decimal) for text in [LONG, "1234567890123456.25", "1e400", "1e-400", "3e-324"]],
        ("9" * 100, int),
    ],
)
def test_a_number_is_a_decimal_only_if_a_float_would_change_it(text, kind):
    assert type(read_json(text)) is kind
    assert type(copy_json(Decimal(text))) is kind


def test_a_number_is_the_same_once_read_and_after_any_copy():
    dice, decode_lines = random.Random(0), json_decoder().decode_lines
    for text in (values.number(dice) for _ in range(3000)):
        number = read_json(text)
        assert exactly(encode_json(number)) == exactly(text)
        assert repr(copy_json(number)) == repr(number)
        assert repr(decode_lines(encode_json_lines([number, 0.5]))) == repr([number, 0.5])


@pytest.mark.parametrize("text", ["1e4300", "1e-4300", "1e" + "9" * 30, "0." + "1" * 4301])
def test_a_number_with_too_many_digits_is_refused(text):
    with pytest.raises(ValueError, match="more than 4,300 digits"):
        read_json(text)


@pytest.mark.parametrize("text", ["NaN", "-Infinity", "1" * 5000])
def test_a_decimal_that_could_not_be_read_back_is_refused(text):
    with pytest.raises(BadInput, match="not JSON"):
        copy_json([Decimal(text)])


@pytest.mark.parametrize("text_format", ["json", "yaml"])
def test_the_editor_writes_what_it_will_read_back(text_format):
    document = values.document(random.Random(0), size=30)
    written = write(read_json(document), text_format).encode()
    read_back = parse_document(written, f"editor.{text_format}")
    assert exactly(encode_json(read_back)) == exactly(document)


async def test_a_number_among_a_programs_arguments_keeps_its_digits():
    echo = node("echo", "PROCESS_EXECUTOR", command=["echo", Decimal(LONG)], outputFormat="RAW")
    outcome = await run(chain(echo), settings={"process.allowed-commands": "echo"})
    assert outcome.results == [f"{LONG}\n"]


async def test_nodes_take_a_long_decimal_for_a_number():
    workflow = chain(
        node("wait", "DELAY", delayMs=Decimal("1.00000000000000000001")),
        node("check", "VALIDATE", types={"n": "number"}),
        node("keep", "FILTER", condition="payload.n > 1234567890123456.77"),
        node("text", "MAPPER", mode="TEMPLATE", mapping="{{payload.n}} {{payload.small}}"),
    )
    outcome = await run(workflow, {"n": Decimal(LONG), "small": 1e-8})
    assert outcome.results == [f"{LONG} 0.00000001"]
