"""One worker with one slot, and two servers. It is connected to the lender."""

import re
import signal
import subprocess
from contextlib import ExitStack

import pytest

from tests.remote.rig import Marks, Rig, placed
from tests.support.server import eventually
from tests.support.workflows import chain

POOL = "default"


class Cluster:
    def __init__(self, rigs, stack):
        self.worker = None
        self._rigs, self._stack = rigs, stack

    def restore(self):
        """Start whatever has ended, and give the lender and the borrower."""
        first, second = self._rigs
        if self.worker is None or self.worker.process.poll() is not None:
            made = first.launch(f"--server={second.server.url}", "--capacity=1")
            self.worker = self._stack.enter_context(made)
        url = eventually(lambda: re.search(r"Working for (\S+).*\n\Z", self.worker.output))[1]
        for rig in self._rigs:
            if rig.server.process.poll() is not None:
                rig.server.restart()
        return (first, second) if first.server.url == url else (second, first)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    flags = (f"--database-url={postgres.new_database()}", "--execution.park-after=1h")
    with ExitStack() as stack:
        rigs = [Rig(tmp_path_factory.mktemp("rig"), *flags) for _ in range(2)]
        for number, rig in enumerate(rigs):
            rig.server.env["YUKTA_SECRET_KEY"] = f"key-of-server-{number}"
            stack.enter_context(rig)
            rig.server.flags.append(f"--port={rig.server.url.rpartition(':')[2]}")
        yield Cluster(rigs, stack)


@pytest.fixture
def pair(cluster):
    return cluster.restore()


@pytest.fixture
def new_marks(tmp_path_factory):
    return lambda: Marks(tmp_path_factory.mktemp("marks"))


def pay(rig, marks, gated=True):
    return rig.start([placed("a", "PAY", POOL)], marks.payload(gated=gated))


def queue_up(rig, marks):
    run = pay(rig, marks)
    eventually(lambda: rig.task(run, "a")["metadata"].get("waitingForPool"))
    return run


def test_a_borrowed_worker_has_the_context_and_secrets_of_the_runs_server(pair):
    lender, borrower = pair
    child = chain(placed("a", "PID", POOL))  # It needs the slot of its waiting parent.
    [result] = borrower.results(borrower.start([placed("a", "TOUR", POOL)], {"n": 0}, child=child))
    assert (result["step"], result["child"]["n"]) == ([True, "No"], 1)
    run = borrower.start([placed("a", "SECRET_ENDING", POOL)])
    assert borrower.results(run) == [borrower.server.env["YUKTA_SECRET_KEY"][-1]]
    assert [len(rig.listed(POOL)) for rig in (lender, borrower)] == [1, 1]


def test_both_servers_share_the_one_slot_in_order_of_arrival(pair, new_marks):
    (lender, borrower), turns = pair, [new_marks() for _ in range(3)]
    rigs = (lender, borrower, lender)
    runs = [pay(lender, turns[0])]
    turns[0].waiter()
    runs += [queue_up(borrower, turns[1]), queue_up(lender, turns[2])]
    for number, marks in enumerate(turns):
        marks.waiter()
        assert borrower.listed(POOL)[0]["usedSlots"] == 1
        assert not any(later["paid"] for later in turns[number + 1 :])
        marks.open_gate()
    assert all(rig.results(run) for rig, run in zip(rigs, runs, strict=True))
    assert "its workers are busy" in borrower.log(runs[1])


def test_the_borrower_hears_of_the_loss_of_the_worker(cluster, pair, marks):
    lender, borrower = pair
    run = pay(borrower, marks)
    marks.waiter()
    cluster.worker.stop(signal.SIGKILL)
    failed = borrower.server.wait_for(run)
    assert [doubt["callKey"] for doubt in failed["inDoubt"]] == marks["paid"]
    assert lender.listed(POOL) == borrower.listed(POOL) == []


def test_a_lender_that_shuts_down_waits_for_a_call_but_not_for_a_person(pair, new_marks):
    (lender, borrower), person, call = pair, new_marks(), new_marks()
    asking = borrower.start([placed("a", "ASK_THEN_PAY", POOL)], person.payload())
    person.waiter()
    paying = pay(borrower, call)
    call.waiter()
    lender.server.process.terminate()
    eventually(lambda: lender.server.client.get("/actuator/health").status_code == 503)
    with pytest.raises(subprocess.TimeoutExpired):
        lender.server.process.wait(0.5)
    call.open_gate()
    assert lender.server.process.wait(60) == 0
    assert borrower.results(paying)
    borrower.approve(asking, "a")
    assert borrower.results(asking) == ["approve"]
    assert len(person["paid"]) == len(set(person["paid"])) == 2


def test_when_the_lender_dies_only_the_call_that_had_a_slot_is_in_doubt(pair, new_marks):
    (lender, borrower), first, second = pair, new_marks(), new_marks()
    begun = pay(borrower, first)
    first.waiter()
    waiting = queue_up(borrower, second)
    lender.server.kill()
    second.open_gate()
    failed = borrower.server.wait_for(begun)
    assert "was lost with its server" in failed["error"]
    assert [doubt["callKey"] for doubt in failed["inDoubt"]] == first["paid"]
    assert borrower.results(waiting)
    assert len(second["paid"]) == 1


def test_when_the_borrower_dies_its_attempt_is_cancelled_and_its_slot_freed(pair, new_marks):
    (lender, borrower), marks = pair, new_marks()
    borrower.start([placed("a", "HANG", POOL)], marks.payload())
    marks.waiter()
    borrower.server.kill()
    eventually(lambda: marks["stopped"])
    marks.open_gate()  # For the lender, which takes the run over.
    assert lender.results(pay(lender, new_marks(), gated=False))
