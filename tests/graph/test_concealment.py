"""Which texts of a node's config a run is given to mask."""

from base64 import b64encode

import pytest

from tests.support.workflows import chain, line, node
from yukta.graph import Registry, check_workflow
from yukta.nodes import BUILT_IN
from yukta.settings import Settings

KEY = "k3y-0a1b2c3d"
URL = "https://a.test/"


def concealed(node_type, **config):
    tested = node("n", node_type, **config)
    if node_type == "CONSTANT_SOURCE":
        workflow = line(tested, node("out", "CONSOLE_TERMINAL"))
    elif node_type == "NOTIFY_TERMINAL":
        workflow = line(node("in", "API_TRIGGER"), tested)
    else:
        workflow = chain(tested)
    return check_workflow(workflow, Registry(BUILT_IN), Settings()).vertices["n"].credentials


def request(**config):
    return concealed("HTTP_REQUEST", **{"url": URL, "method": "POST", **config})


@pytest.mark.parametrize(
    "value",
    [
        KEY,
        f"Bearer {KEY}",
        f"Basic {b64encode(f'me:{KEY}'.encode()).decode()}",
        f"Basic {b64encode(f'{KEY}:'.encode()).decode()}",
        f'Token realm="a", token="{KEY}"',
        f"theme=dark; session={KEY}; user=${{payload.user}}",
        f"Bearer ${{env.YUKTA_VAR_T:-{KEY}}}",
        f"Bearer {KEY}${{payload.suffix}}",
    ],
)
def test_the_key_is_found_inside_a_header(value):
    assert KEY in request(headers={"Authorization": value})


@pytest.mark.parametrize(
    "config",
    [
        {"url": f"{URL}?api_key=open%20%26%22sesame"},
        {"url": f"{URL}?api_key=open+%26%22sesame"},
        {"url": "https://me:open%20%26%22sesame@a.test/"},
        {"url": "https://open%20%26%22sesame@a.test/"},
        {"body": r'{"password": "open &\"sesame"}'},
        {"body": "<password>open &amp;&quot;sesame</password>"},
        {"body": {"login": {"password": 'open &"sesame'}}},
    ],
)
def test_a_key_is_known_as_the_other_side_decodes_it(config):
    assert 'open &"sesame' in request(**config)


@pytest.mark.parametrize(
    "config",
    [
        {"headers": {"Accept": "application/json", "Idempotency-Key": "order-1234"}},
        {"headers": {"X-Pin": "1", "X-Api-Key": "1234567"}},
        {"headers": {"Authorization": "SharedKey ${decrypted:k}"}},
        {"headers": {"Cookie": "sessionid=${decrypted:k}"}},
        {"url": f"{URL}?sort_key=created_at&token=${{payload.token}}"},
    ],
)
def test_plain_options_short_values_and_references_give_nothing_to_mask(config):
    assert request(**config) == set()


def test_a_secret_url_is_masked_by_its_path_and_query_and_not_by_its_words():
    found = concealed("NOTIFY_TERMINAL", url=f"{URL}services/{KEY}?token=another-one")
    assert found == {f"/services/{KEY}", KEY, "another-one"}


def test_a_node_whose_calls_are_steps_has_its_credentials_found():
    server = {
        "url": f"{URL}?key=in-the-url",
        "headers": {"X-Passcode": "in-a-header"},
        "allowedTools": ["t"],
    }
    found = concealed(
        "AGENT", provider="openai", model="m", prompt="Hi", apiKey=KEY, servers=[server]
    )
    assert found == {KEY, "in-the-url", "in-a-header"}


def test_data_that_is_meant_for_a_later_node_is_left_alone():
    data = {"url": f"{URL}?key={KEY}", "headers": {"X-Api-Key": KEY}}
    assert concealed("CONSTANT_SOURCE", variables=data) == set()
