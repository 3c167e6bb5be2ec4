import random
from itertools import combinations, pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from yukta.graph import parse_document
from yukta.model import encode_json
from yukta.server.web._drawings import WIDTH
from yukta.server.web._layout import lay_out
from yukta.server.web._marks import compact
from yukta.server.web._text import write

dice = random.Random(1)
LINE = list(pairwise(range(500)))
SHAPES = {
    "parts and lone nodes": (7, [(0, 1), (0, 2), (1, 2), (5, 4)]),
    "a fan": (500, [(0, n) for n in range(1, 500)]),
    "a line with long edges": (500, LINE + [(n, 499) for n in range(498)]),
    "a tangle": (500, sorted({(dice.randrange(n), n) for n in range(1, 500) for _ in range(4)})),
}

texts = st.text() | st.text("-+.:#'\"{}[],&*!|>%@~<?= \n\t019eExonul")
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner | texts) | st.dictionaries(texts, inner | texts),
)


@pytest.mark.parametrize("shape", SHAPES)
async def test_nodes_never_overlap_and_edges_lead_down(shape):
    count, pairs = SHAPES[shape]
    centres = (await lay_out(count, pairs)).centres
    assert sorted(centres) == list(range(count))
    assert all(centres[source][1] < centres[target][1] for source, target in pairs)
    assert all(
        a[1] != b[1] or abs(a[0] - b[0]) > WIDTH for a, b in combinations(centres.values(), 2)
    )


async def test_a_draft_with_a_cycle_is_still_laid_out():
    assert len(set((await lay_out(3, [(0, 1), (1, 2), (2, 0), (1, 1)])).centres.values())) == 3


@settings(derandomize=True, deadline=None, max_examples=150)
@given(values, texts, texts)
@example({"<<": [2**200, "no", "0o7", ".5e3", "2027-01-31", "null", 1e22]}, " a\n", "a\n\n")
@example(None, "?a", ":0")
def test_what_the_editor_writes_reads_back_the_same(value, source, target):
    document = {"value": value, "edge": {"source": source, "target": target}}
    for text_format in ("yaml", "json"):
        again = parse_document(write(document, text_format).encode(), f"a.{text_format}")
        assert encode_json(again) == encode_json(document)


def test_large_counts_are_short_and_never_rounded_up():
    counts = [9999, 10_000, 999_999, 1_250_000]
    assert list(map(compact, counts)) == ["9,999", "10k", "999.9k", "1.2M"]
