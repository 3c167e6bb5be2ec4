"""A Handlebars template is refused, fails cleanly, or renders, with data escaped when asked."""

from contextlib import suppress

from yukta.expressions import EvaluationError, ParseError
from yukta.nodes.data._template import Template

from ._samples import PAYLOAD

PAGES = ["expressions.md", "nodes.md"]


def check(data: bytes) -> None:
    source = data.decode(errors="replace")
    with suppress(ParseError, EvaluationError):
        text = Template(source, escape=True).render({"payload": PAYLOAD, "tag": "<b>"})
        assert "<b>" not in text or any(raw in source for raw in ("<", "{{{", "{~{", "&"))
