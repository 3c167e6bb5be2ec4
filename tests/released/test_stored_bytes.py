"""Bytes in format 0001 keep their meaning, with every field set to something but its default.

A class may be renamed, and a field with a default appended. A tag, a key or the order of an array
may not change: a stored key that is no longer known would be dropped without an error.
"""

import msgspec
import pytest

import yukta
from tests.released.user import like
from yukta.engine.journal import Ended, Event, Input, NodeState, Note, Packed, Reached, RunDetail
from yukta.engine.node import kinds_of
from yukta.model import json_decoder
from yukta.schedules._schedule import Progress

SIGNAL = {"name": "go", "decision": "approve", "data": {"a": 1}, "actor": "ops"}
STORED_SIGNAL = b'{"name":"go","decision":"approve","data":{"a":1},"actor":"ops"}'
INTENT = {"attempt": 2, "seed": "s", "index": 3, "path": "p"}
STORED_MESSAGES = b"""[[["s","t",1.5,{"a":1},"p",["in"],"error","c",4,["pay","WHY","text"]]],
    [0],[3],[{"n":1}]]"""
MESSAGES = {
    "envelopes": [
        {
            "seed": "s",
            "trace_id": "t",
            "timestamp": 1.5,
            "metadata": {"a": 1},
            "path": "p",
            "history": ["in"],
            "port": "error",
            "correlation_id": "c",
            "sequence_size": 4,
            "failure": {"node": "pay", "reason": "WHY", "detail": "text"},
        }
    ],
    "owners": [0],
    "indexes": [3],
    "payloads": [{"n": 1}],
}

NOTES = {
    b'["Intent",2,"s",3,"p"]': INTENT,
    b'["Cleared",2]': {"attempt": 2},
    b'["Threw",2,1.5,["CallFailed"],"no",9.5]': {
        "attempt": 2,
        "time": 1.5,
        "kinds": ["CallFailed"],
        "text": "no",
        "retry_at": 9.5,
    },
    b'["Returned",1,[2,5],%b]' % STORED_MESSAGES: {
        "position": 1,
        "spilled": [2, 5],
        "rest": MESSAGES,
    },
    b'["Sent",7,{"page":2},5,1]': {
        "count": 7,
        "cursor": {"page": 2},
        "count_at_cursor": 5,
        "cursors": 1,
    },
    b'["Pardon",3]': {"attempts": 3},
    b'["Done",{"a":1}]': {"value": {"a": 1}},
    b'["Asked","w",{"name":"go","decisions":["yes"],"accept_early":true},{"n":1},1.5,9.5,4.5]': {
        "wait_id": "w",
        "question": {"name": "go", "decisions": ["yes"], "accept_early": True},
        "subject": {"n": 1},
        "since": 1.5,
        "expires_at": 9.5,
        "left": 4.5,
    },
    b'["Answered",%b]' % STORED_SIGNAL: {"signal": SIGNAL},
    b'["Answered",null]': {"signal": None},
    b'["Spawned","e",true]': {"execution_id": "e", "repeat_doubts": True},
}

EVENTS = {
    b'["run",1.5,"RUNNING","STOPPING","why"]': {
        "time": 1.5,
        "status": "RUNNING",
        "control_state": "STOPPING",
        "error": "why",
    },
    b'["node",1.5,"pay","FAILURE",[4,3,2,1],{"a":1},"why"]': {
        "time": 1.5,
        "node_id": "pay",
        "status": "FAILURE",
        "counts": {"received": 4, "emitted": 3, "dropped": 2, "failed": 1},
        "report": {"a": 1},
        "error": "why",
    },
    b'["log",1.5,"pay","INFO","STDOUT","hello"]': {
        "time": 1.5,
        "node_id": "pay",
        "level": "INFO",
        "stream": "STDOUT",
        "text": "hello",
    },
}

RESULTS = {
    b'["result",1.5,"out",[{"n":2}]]': {"time": 1.5, "node_id": "out", "payloads": [{"n": 2}]},
    b'["end",1.5,"out","SUCCESS"]': {"time": 1.5, "node_id": "out", "status": "SUCCESS"},
}

STORED_NODE = b"""{"t":"PAY","s":"FAILURE","b":1.5,"e":2.5,"error":"why","report":{"a":1},
    "origin":"o","m":{"in":9},"holes":[["in",7]],"ledger_from":2,
    "intent":[["in",9],["Intent",2,"s",3,"p"]],"memory":{"logged":1},"exhausted":true,"ahead":3,
    "i":8,"in_hand":4,"o":5,"p":{"default":5},"dropped":6,"failed":1,"failures":[[1.5,1]],
    "spent":0.5,"run_spent":0.75}"""
NODE = {
    "type": "PAY",
    "status": "FAILURE",
    "started_at": 1.5,
    "ended_at": 2.5,
    "error": "why",
    "report": {"a": 1},
    "origin": "o",
    "watermarks": {"in": 9},
    "unacked": [["in", 7]],
    "ledger_from": 2,
    "intent": [["in", 9], INTENT],
    "plugin_state": {"logged": 1},
    "exhausted": True,
    "ahead": 3,
    "settled": 8,
    "in_hand": 4,
    "emitted": 5,
    "by_port": {"default": 5},
    "dropped": 6,
    "failed": 1,
    "failures": [[1.5, 1]],
    "spent": 0.5,
    "run_spent": 0.75,
}

# These are stored under the names of their fields.
RUN = {
    "origin": "o",
    "project_path": "project",
    "parent_id": "parent",
    "depth": 1,
    "continued_from": "earlier",
    "priority": 5,
    "concurrency_key": "k",
    "paused": True,
    "stop": "DRAIN",
    "cut_short": True,
    "failure": ["pay", {"status": "FAILURE", "error": "why"}],
    "control_state": "STOPPING",
    "valves": {
        "pay": {
            "paused": True,
            "stepping": True,
            "until": 3,
            "finishing": 2,
            "skipping": True,
            "breakpoint": ["payload.n", "7"],
            "stop": "CANCEL",
            "cut_at": {"in": 4},
            "early": [SIGNAL],
        }
    },
    "tallies": {"budget/": {"tokens": 30}},
    "failed_messages": 1,
    "error": "why",
    "spent": 0.5,
}
SCHEDULE = {"origin": 1.5, "after": 2.5, "ticks": 3, "last_tick": 2.25, "suspended": True}
OUTPUT = {"payload": 1, "port": "p", "metadata": {"a": 1}, "replace_metadata": True}
OUTCOME = {
    "execution_id": "e",
    "status": "FAILURE",
    "results": [1],
    "has_more": True,
    "error": "why",
    "report": {"a": 1},
}

STORED_DOUBT = {"executionId": "e", "nodeId": "n", "messageId": "m", "callKey": "k"}
DOUBT = {"execution_id": "e", "node_id": "n", "message_id": "m", "call_key": "k"}
STORED_TRIGGER = {"nodeId": "tick", "type": "SCHEDULE_TRIGGER", "config": {"cron": "@daily"}}

encode = msgspec.json.encode
STORED = [
    *((Note, *pair) for pair in NOTES.items()),
    *((Event, *pair) for pair in EVENTS.items()),
    *((Reached | Ended, *pair) for pair in RESULTS.items()),
    (Packed, STORED_MESSAGES, MESSAGES),
    (Input, b'[{"n":1},{"a":2}]', {"payload": {"n": 1}, "metadata": {"a": 2}}),
    (NodeState, STORED_NODE, NODE),
    (RunDetail, encode(RUN | {"in_doubt": [STORED_DOUBT]}), RUN | {"in_doubt": [DOUBT]}),
    (Progress, encode(SCHEDULE | {"trigger": STORED_TRIGGER}), SCHEDULE),
    (yukta.Output, encode(OUTPUT), OUTPUT),  # The value of a loop's round.
    (yukta.Outcome, encode(OUTCOME), OUTCOME),  # The value of a child run.
]


def by_field(value):
    """As JSON, but with each struct under its fields' names, however it is stored."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key: by_field(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | set):
        return [by_field(inner) for inner in value]
    return msgspec.json.decode(value) if isinstance(value, msgspec.Raw) else value


@pytest.mark.parametrize(
    ("shape", "stored", "meaning"), STORED, ids=[stored[:16].decode() for _, stored, _ in STORED]
)
def test_stored_bytes_keep_their_meaning(shape, stored, meaning):
    assert like(meaning, by_field(json_decoder(shape).decode(stored))) == meaning


@pytest.mark.parametrize("name", ["BadInput", "CallFailed", "Fatal", "InDoubt"])
def test_errors_keep_the_names_by_which_a_stored_failure_is_replayed(name):
    assert kinds_of(getattr(yukta, name)("why"))[0] == name
