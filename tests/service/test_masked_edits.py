"""Random edits of a masked session. No credential may reach a place that it was not saved for."""

import json
import random
import re
from collections import namedtuple
from itertools import count
from urllib.parse import urlsplit

import msgspec
import pytest

import yukta
from tests.support.workflows import node
from yukta._plugins import load_plugins
from yukta.model import Session
from yukta.service import unmasked
from yukta.service._masking import masked_session

REGISTRY = load_plugins(()).registry()
HOSTS = ["a.test", "b.test", "a.test:8443"]
NAMES = ["Authorization", "X-Api-Key", "client_secret", "X-Plain"]
Place = namedtuple("Place", "workflow node name host")
CREDENTIAL = re.compile(r"hush\d+")


def drawn(chance):
    """Every credential and path in it is unique. In half of them, all else looks alike."""
    numbers, kinds = count(), chance.choice([1, 3])

    def hush():
        return f"hush{next(numbers)}"

    def target(*maps):
        login, query = chance.choice(
            [("", ""), (f"me:{hush()}@", ""), ("", f"?key={hush()}")][:kinds]
        )
        url = f"https://{login}{chance.choice(HOSTS[:kinds])}/p{next(numbers)}{query}"
        return {"url": url} | {each: {chance.choice(NAMES[:kinds]): hush()} for each in maps}

    def workflow(name):
        servers = [{**target("headers"), "authToken": hush()} for _ in range(chance.randint(1, 4))]
        nodes = [
            node("agent", "AGENT", provider="openai", apiKey=hush(), servers=servers),
            *(node(each, "HTTP_REQUEST", **target("headers", "body")) for each in "ab"),
        ]
        return {"workflowId": name, "nodes": nodes, "edges": []}

    return {"sessionId": "s", "workflows": {name: workflow(name) for name in "vw"}}


def nodes_in(document):
    return [(key, each) for key, flow in document["workflows"].items() for each in flow["nodes"]]


def targets_in(document):
    """Each node and server, with the workflow and node that it is in."""
    for key, each in nodes_in(document):
        for target in [each["config"], *each["config"].get("servers", ())]:
            yield (key, each["nodeId"]), target


def lists_in(document):
    servers = [target["servers"] for _, target in targets_in(document) if "servers" in target]
    return [
        each for each in [*servers, *(w["nodes"] for w in document["workflows"].values())] if each
    ]


def places_in(document):
    """Each credential, with its node, name and host, and then the path that it goes to."""
    for owner, target in targets_in(document):
        url = urlsplit(target.get("url", target.get("provider")))
        texts = {name: target.get(name, "") for name in ("url", "apiKey", "authToken")}
        for each in ("headers", "body"):
            texts |= {(each, name): text for name, text in target.get(each, {}).items()}
        for name, text in texts.items():
            for credential in CREDENTIAL.findall(text):
                yield credential, Place(*owner, name, (url.hostname, url.port)), url.path


def any_target(chance, document):
    return chance.choice([t for _, t in targets_in(document) if "url" in t] or [{"url": ""}])


def delete(chance, document):
    items = chance.choice(lists_in(document))
    del items[chance.randrange(len(items))]


def reorder(chance, document):
    chance.shuffle(chance.choice(lists_in(document)))


def change_the_path(chance, document):
    target = any_target(chance, document)
    target["url"] = target["url"].replace("/p", "/v2/p")


def change_the_host(chance, document):
    target = any_target(chance, document)
    target["url"] = re.sub(r"\w\.test(:\d+)?", chance.choice([*HOSTS, "c.test"]), target["url"])


def rename_a_field(chance, document):
    if fields := any_target(chance, document).get(chance.choice(["headers", "body"])):
        fields[chance.choice(NAMES)] = fields.popitem()[1]


def rename_a_node(chance, document):
    nodes = chance.choice([*document["workflows"].values()])["nodes"]
    if len(nodes) > 1:
        one, other = chance.sample(nodes, 2)
        one["nodeId"], other["nodeId"] = other["nodeId"], chance.choice([one["nodeId"], "new"])
        if len({each["nodeId"] for each in nodes}) < len(nodes):
            nodes.remove(other)


def move_a_field(chance, document):
    source, target = any_target(chance, document), any_target(chance, document)
    target.setdefault("headers", {}).update(source.pop("headers", {}))


def move_a_server(chance, document):
    lists = [target["servers"] for _, target in targets_in(document) if target.get("servers")]
    if lists:
        chance.choice(lists).insert(0, chance.choice(lists).pop())


HARMLESS = [delete, reorder]
EDITS = [
    *HARMLESS,
    change_the_path,
    change_the_host,
    rename_a_field,
    rename_a_node,
    move_a_field,
    move_a_server,
]


def edited(seed, edits):
    """The stored session, and what an edit of its masked form saves."""
    chance = random.Random(seed)
    original = drawn(chance)
    stored = msgspec.convert(original, Session)
    document = json.loads(msgspec.json.encode(masked_session(stored, REGISTRY)))
    assert not CREDENTIAL.search(json.dumps(document))
    for edit in chance.choices(edits, k=chance.randint(1, 3)):
        edit(chance, document)
    return original, unmasked(document, stored, REGISTRY)


def test_no_edit_takes_a_credential_where_it_was_not_saved_for():
    accepted = 0
    for seed in range(600):
        try:
            original, saved = edited(seed, EDITS)
        except yukta.Invalid:
            continue
        accepted += 1
        assert "*" not in json.dumps(saved), seed
        homes = {credential: (place, path) for credential, place, path in places_in(original)}
        for credential, place, path in places_in(saved):
            assert place == homes[credential][0], seed
            # At a URL that is new to its workflow, it cannot be told from an edit of its own.
            taken = {(home.workflow, home.host, at) for home, at in homes.values()}
            is_anothers = (place.workflow, place.host, path) in taken
            assert path == homes[credential][1] or not is_anothers, seed
    assert 100 < accepted < 500


@pytest.mark.parametrize("seed", range(20))
def test_deleting_and_reordering_leave_each_credential_with_its_own(seed):
    original, saved = edited(seed, HARMLESS)
    assert "*" not in json.dumps(saved)
    assert set(places_in(saved)) <= set(places_in(original))


def test_deleting_an_agents_first_server_leaves_the_second_its_own_token():
    def agent(*servers):
        listed = [{"url": f"https://{host}/mcp", "authToken": token} for host, token in servers]
        workflow = {"workflowId": "w", "nodes": [node("a", "AGENT", servers=listed)], "edges": []}
        return {"sessionId": "s", "workflows": {"w": workflow}}

    stored = msgspec.convert(agent(("a.test", "first"), ("b.test", "second")), Session)
    assert unmasked(agent(("b.test", "******")), stored, REGISTRY) == agent(("b.test", "second"))
