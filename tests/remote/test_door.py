"""Who may work for a server, and what such a worker is given."""

import ssl
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio
import trustme

from tests.remote.rig import TOKEN, Rig, placed
from tests.support.command_line import invoke
from tests.support.server import eventually
from yukta.model import Forbidden, Invalid
from yukta.remote import WORKER_PATH, Disconnected, _frames, decode_frames
from yukta.remote._websocket import dial, server_address
from yukta.server._workers import WorkerDoor
from yukta.settings import load_settings


@asynccontextmanager
async def by_hand(rig, pool, *types):
    """A worker whose every frame the test writes."""

    async def say(frame):
        await socket.send(_frames.encode_frame(frame))
        while isinstance(heard := decode_frames(await socket.receive())[0], _frames.RenewLease):
            pass
        return heard

    async with dial(server_address(rig.server.url), TOKEN) as socket:
        await say(
            _frames.Hello(_frames.PROTOCOL, pool, pool, frozenset([pool]), frozenset(types), 1)
        )
        yield socket, say


@pytest.mark.parametrize("token", ["wrong", TOKEN[:-1]])
async def test_the_token_is_needed(rig, token):
    with pytest.raises(Forbidden, match=r"workers\.token"):
        async with dial(server_address(rig.server.url), token):
            pass


def test_a_worker_with_the_wrong_token_gives_up_and_says_why(rig):
    with rig.launch(token="wrong") as worker:
        assert worker.process.wait(60) == 1
        assert "workers.token" in worker.output


def test_the_server_refuses_a_worker_from_afar_without_tls():
    engine = SimpleNamespace(settings=load_settings({"workers.token": TOKEN}, environ={}))
    door = WorkerDoor(SimpleNamespace(engine=engine), pools=None)
    with pytest.raises(Forbidden, match="TLS"):
        door._check({"path": WORKER_PATH, "scheme": "ws", "client": ("192.0.2.1", 1)})


def test_a_worker_refuses_to_send_its_token_afar_without_tls():
    with pytest.raises(Invalid, match="needs https"):
        server_address("http://yukta.example.com")


def test_a_worker_names_the_settings_that_it_lacks(capfd):
    said = invoke(capfd, "worker").err
    assert all(f"workers.{key}" in said for key in ("token", "control-plane", "plugin-types"))


def test_over_tls_a_worker_needs_to_trust_the_certificate(tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    pem = tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    flags = (f"--server.certfile={pem}", f"--server.keyfile={pem}")
    with Rig(tmp_path, *flags, verify=trust) as rig, rig.launch() as doubter:
        with rig.workers("safe", env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")}):
            assert rig.results(rig.start([placed("a", "FETCH", "safe")], {"n": 1})) == [{"n": 1}]
        eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in doubter.output)


def test_a_worker_is_listed_and_metered_and_runs_only_its_own_types(rig):
    with rig.workers("picky", 1, "--workers.id=w", "--capacity=3", types=["LOOP_PREDICATE"]):
        [listed] = rig.listed("picky")
        assert listed.pop("registeredAt") < listed.pop("leaseUntil")
        assert listed == {
            "workerId": "w",
            "pools": ["picky"],
            "pluginTypes": ["LOOP_PREDICATE"],
            "capacity": 3,
            "usedSlots": 0,
            "draining": False,
        }
        eventually(
            lambda: (
                {"yukta_workers 1.0", "yukta_worker_slots 3.0"}
                <= set(rig.server.client.get("/actuator/prometheus").text.splitlines())
            )
        )
        unserved = rig.start([placed("a", "FETCH", "picky")])
        smuggled = rig.start([placed("a", "LOOP_PREDICATE", "picky", targetPluginId="FETCH")])
        assert "not found for type: FETCH" in rig.server.wait_for(smuggled)["error"]
        eventually(lambda: rig.task(unserved, "a")["metadata"].get("waitingForPool"))


async def test_a_built_in_nodes_worker_gets_only_the_secrets_that_its_config_names(rig):
    async def secret(name, of):
        return await say(_frames.Request(of, 0, 1, _frames.GetSecret(name)))

    async with by_hand(rig, "nosy", "FILE_READ") as (socket, say):
        for path, given in (("${decrypted:key}", "hunter2-hunter2"), ("plain", None)):
            rig.start([placed("a", "FILE_READ", "nosy", baseDir=".", path=path)])
            begin = await say(_frames.RenewLease())
            assert b"hunter2" not in _frames.encode_frame(begin)
            assert (await secret("key", begin.number)).value == given
            await socket.send(_frames.encode_frame(_frames.AttemptEnded(begin.number)))
            assert (await secret("key", begin.number)).value is None


@pytest.mark.parametrize("nonsense", [b"[", b'["Welcome",1,{}]', b"[" * 100_000, "text"], ids=len)
async def test_a_worker_that_talks_nonsense_is_dropped(rig, nonsense):
    async with by_hand(rig, "garbled", "PID") as (socket, _):
        await socket.send(nonsense)
        with pytest.raises(Disconnected):
            await socket.receive()
    assert rig.listed("garbled") == []


async def test_a_message_that_kills_every_worker_is_given_up(rig):
    run = rig.start([placed("a", "FETCH", "doomed")])
    for _ in range(5):
        async with by_hand(rig, "doomed", "FETCH") as (_, say):
            assert isinstance(await say(_frames.RenewLease()), _frames.BeginAttempt)
    assert "lost 5 workers" in (await trio.to_thread.run_sync(rig.server.wait_for, run))["error"]
