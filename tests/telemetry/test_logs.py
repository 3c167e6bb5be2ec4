import contextvars
import json
import logging

from yukta.settings import LoggingSettings
from yukta.telemetry import request_id, structured_logs

log = logging.getLogger("yukta.engine")


def serve_a_request():
    request_id.set("req-1")
    password = "hunter" + "2"
    try:
        raise ValueError(len(password))
    except ValueError:
        log.exception("Run %s failed", "r1", extra={"node": "a"})


def test_a_json_record_has_its_request_id_fields_and_traceback(capsys):
    with structured_logs(LoggingSettings(format="json")):
        contextvars.copy_context().run(serve_a_request)
        log.info("Between requests")
    first, second = map(json.loads, capsys.readouterr().err.splitlines())
    assert first.pop("timestamp").endswith("Z")
    assert "ValueError: 7" in first.pop("exception")
    assert first == {
        "event": "Run r1 failed",
        "level": "error",
        "logger": "yukta.engine",
        "node": "a",
        "request_id": "req-1",
    }
    assert "request_id" not in second


def test_text_keeps_to_the_level_and_shows_no_local_variable(capsys):
    with structured_logs(LoggingSettings(level="WARN")):
        log.info("Chatter")
        contextvars.copy_context().run(serve_a_request)
    text = capsys.readouterr().err
    assert "request_id=req-1" in text
    assert "Chatter" not in text
    assert "hunter2" not in text
