"""MAPPER in the mode TEMPLATE."""

import pytest

from tests.nodes.rig import problems, through
from tests.support.crashes import Crashes
from tests.support.workflows import chain, node
from yukta.expressions import EvaluationError, ParseError
from yukta.nodes.data import _template
from yukta.nodes.data._template import Template

DATA = {
    "tag": "<a href='x'>",
    "xs": [1, None, "c"],
    "box": {"id": 10**25, "a.b": True},
    "rows": [{"k": "p", "ok": 1}, {"k": "q", "ok": 0}],
    "none": [],
    "which": "id",
}


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{tag}}", "&lt;a href&#x3D;&#x27;x&#x27;&gt;"),
        ("{{{ tag }}}{{& tag}}", DATA["tag"] * 2),
        ("[{{gone.deeper}}{{xs.1}}{{xs.9}}{{tag.__class__}}{{../tag}}]", "[]"),
        ("{{box.id}} {{box.[a.b]}} {{xs.[2]}} {{xs.length}}", f"{10**25} true c 3"),
        ('{"xs":{{{xs}}},"n":{"m":{{xs.0}}}}', '{"xs":[1,null,"c"],"n":{"m":1}}'),
        ("{{{{xs.0}}}}", "{1}"),
        ("{{#if none}}a{{else if gone}}b{{else}}c{{/if}}{{#unless none}}d{{/unless}}", "cd"),
        ("{{#with rows.0}}{{k}}{{../which}}{{/with}}{{#with gone}}a{{else}}b{{/with}}", "pidb"),
        ("{{#each xs}}{{@index}}={{this}}{{#unless @last}},{{/unless}}{{/each}}", "0=1,1=,2=c"),
        ("{{#each box}}{{#if @first}}>{{/if}}{{@key}} {{/each}}", ">id a.b "),
        ("{{#each rows}}{{#if ok}}{{./k}}{{../which}}{{@root.which}}{{/if}}{{/each}}", "pidid"),
        ("{{#each rows as |row i|}}{{i}}{{row.k}}{{/each}}", "0p1q"),
        ("{{#each none}}a{{else}}empty{{/each}}", "empty"),
        ("{{lookup box which}} {{lookup rows.0 'k'}}", f"{10**25} p"),
        ("a\r\n  {{#each rows}}\r\n- {{k}}\r\n  {{/each}}\r\nz", "a\r\n- p\r\n- q\r\nz"),
        ("a {{~which~}} \n b{{! no }}{{!-- {{no}} --}} \\{{which}}", "aidb {{which}}"),
        ("{{lookup xs 2}}{{lookup xs 0.0}}{{lookup xs -1}}{{lookup box gone}}", "c1"),
        ("{{lookup 0 'a'}} {{lookup which 1}} {{xs.[02]}}{{which.[0]}}", "0 d i"),
        ("{{#if true}}a{{/if}}{{#if 1}}b{{/if}}{{#if 0}}c{{else if 'x'}}d{{/if}}", "abd"),
        ("{{#unless false}}a{{/unless}}{{#if null}}b{{/if}}{{#if undefined}}c{{/if}}", "a"),
        ("{{#with rows.[1].ok}}{{this}}{{/with}}{{#with 'it\\'s'}}{{{.}}}{{/with}}", "0it's"),
        ("{{'which'}}{{#with box}}{{\"a.b\"}}{{/with}}{{./this.which}}", "idtrueid"),
        (r"C:\\{{which}} \\\{{which}} a\\b", r"C:\id \\id a\\b"),
        ("{{#each rows}}{{#with this}}{{../which}}{{/with}}{{/each}}", "idid"),
        (
            "{{#each rows}}{{#with k}}{{#each @root.rows}}{{@../index}}{{/each}}{{/with}}{{/each}}",
            "0011",
        ),
        ("{{#if xs~}}\n  {{/if}}\na{{!--}}b{{!-- c --}}", "ab"),
    ],
)
def test_a_template_renders_as_handlebars_does(source, text):
    assert Template(source, escape=True).render(DATA) == text


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("a\nb {{x", "not closed, on line 2 at column 3"),
        ("{{#if x}}", "Expected {{/if}}"),
        ("{{#if x}}{{/each}}", "Expected {{/if}}"),
        ("{{#if x}}{{else}}{{else}}{{/if}}", "Expected {{/if}}"),
        ("{{/if}}", "No block is open"),
        ("{{upper x}}", "only helper"),
        ("{{}}", "one path"),
        ("{{#loop x}}{{/loop}}", "A block is"),
        ("{{> header}}", "not supported"),
        ("{{rows[0]}}", "not a path"),
        ("{{#if x}}" * 100, "nested"),
    ],
)
def test_a_malformed_template_is_refused_with_its_place(source, problem):
    with pytest.raises(ParseError) as caught:
        Template(source, escape=True)
    assert problem in str(caught.value)


@pytest.mark.parametrize("body", ["", "{{@root.tag}}"])
def test_work_and_output_are_bounded(monkeypatch, body):
    monkeypatch.setattr(_template, "_MOST_STEPS", 10_000)
    template = Template("{{#each @root.xs}}" * 30 + body + "{{/each}}" * 30, escape=False)
    with pytest.raises(EvaluationError, match="characters" if body else "steps"):
        template.render(DATA | {"tag": "x" * 10**6})


async def test_fields_nest_over_the_payload_and_data_is_never_a_template():
    mapping = {"a.b": "{{payload.name}}", "id": "{{id}}"}
    config = {"mode": "TEMPLATE", "mapping": mapping, "dropOriginal": False, "escape": "none"}
    result = await through("MAPPER", config, [{"name": "<{{id}}>"}])
    expected = {"name": "<{{id}}>", "a": {"b": "<{{id}}>"}, "id": result.inputs[0].id}
    assert result.payloads() == [expected]


@pytest.mark.parametrize(("whole", "lenient"), [(True, ""), (False, {"b": "ok"})])
async def test_a_template_that_fails_fails_the_message_unless_lenient(monkeypatch, whole, lenient):
    monkeypatch.setattr(_template, "_MOST_CHARACTERS", 3)
    mapping = "{{payload}}" if whole else {"a": "{{payload}}", "b": "ok"}
    config = {"mode": "TEMPLATE", "mapping": mapping}
    assert "characters" in (await through("MAPPER", config, ["long"])).error
    result = await through("MAPPER", config | {"strictMode": False}, ["long"])
    assert result.payloads() == [lenient]


async def test_a_template_survives_a_crash_at_every_commit(virtual_clock, tmp_path):
    workflow = chain(node("t", "MAPPER", mode="TEMPLATE", mapping="{{#each start}}{{.}}{{/each}}"))
    trials = await Crashes(tmp_path, workflow, {"a": 1, "b": 2}).everywhere(lands=(False,))
    assert trials[0].outcome.results == ["12"]


@pytest.mark.parametrize(
    ("mode", "mapping", "places"),
    [
        ("TEMPLATE", {"a": "{{", "b": "{{/if}}"}, ["mapping.a", "mapping.b"]),
        ("TEMPLATE", {"a": "", "a.b": ""}, ["mapping"]),
        ("TEMPLATE", "{{", ["mapping"]),
        ("PROJECTION", "payload", ["mapping"]),
    ],
)
async def test_a_bad_mapping_is_refused_when_the_session_is_applied(mode, mapping, places):
    assert await problems("MAPPER", {"mode": mode, "mapping": mapping}) == places
