import signal
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

from tests.server.rig import APPROVAL, PLUGINS, Room
from tests.support.server import PATIENCE, Server, data_of, eventually
from tests.support.workflows import chain, node


def refusal(folder, *flags):
    server = Server(folder, *flags)
    try:
        assert server.launch().wait(PATIENCE) == 1
    finally:
        server.kill()
    assert "Traceback" not in server.output
    return server.output


def held_call(room, file):
    room.apply(chain(node("hold", "HOLD")))
    run = room.start({"file": str(file)})
    eventually(file.with_suffix(".began").exists)
    return run


def test_it_will_not_listen_off_loopback_without_a_key(tmp_path):
    assert "yukta key new" in refusal(tmp_path, "--host=0.0.0.0")


def test_a_port_that_is_taken_is_named(tmp_path, server):
    port = httpx.URL(server.url).port
    assert f"Cannot listen on 127.0.0.1:{port}" in refusal(tmp_path, f"--port={port}")


def test_a_certificate_that_cannot_be_read_is_named(tmp_path):
    assert "no.pem" in refusal(tmp_path, "--server.certfile=no.pem", "--server.keyfile=no.key")


def test_it_serves_tls(tmp_path):
    authority, trust, pem = trustme.CA(), ssl.create_default_context(), tmp_path / "server.pem"
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    with Server(
        tmp_path, f"--server.certfile={pem}", f"--server.keyfile={pem}", verify=trust
    ) as server:
        with pytest.raises(httpx.TransportError):
            server.client.get(server.url.replace("https", "http"))
        assert server.results(Room(server, "s").run(chain(), {"n": 1}), "s") == [{"n": 1}]
        assert server.stop() == 0


def test_sigterm_ends_streams_refuses_starts_and_lets_calls_land(tmp_path):
    with Server(tmp_path, plugins=PLUGINS) as server, ThreadPoolExecutor() as pool:
        room, patient = Room(server, "s"), Room(server, "patient")
        run = held_call(room, tmp_path / "go")
        patient.apply(APPROVAL)
        waiter = pool.submit(patient.post_start, "?wait=300", payload={"items": [1]})
        eventually(patient.approvals)
        with server.follow(f"/api/executions/{run}/status/stream") as events:
            server.process.terminate()
            assert all(event.data["status"] == "RUNNING" for event in events)
        assert room.post_start().status_code == 429
        assert server.client.get("/actuator/health").status_code == 503
        (tmp_path / "go").touch()
        assert server.process.wait(PATIENCE) == 0
        waited = data_of(waiter.result())["executionId"]
        assert server.restart().wait_for(run)["status"] == "SUCCESS"
        assert [wait["executionId"] for wait in eventually(patient.approvals)] == [waited]


def test_a_second_signal_does_not_wait_and_the_run_can_be_recovered(tmp_path):
    with Server(tmp_path, "--execution.shutdown-timeout=1h", plugins=PLUGINS) as server:
        run = held_call(Room(server, "s"), tmp_path / "go")
        server.process.terminate()
        eventually(lambda: server.client.get("/actuator/health").status_code == 503)
        aborted = server.restart(signal.SIGINT).wait_for(run)
        assert (aborted["status"], aborted["inDoubt"][0]["nodeId"]) == ("ABORTED", "hold")
        (tmp_path / "go").touch()
        recovered = server.post(f"/api/executions/{run}/recover")["executionId"]
        assert server.wait_for(recovered)["status"] == "SUCCESS"
