"""Workers that die, freeze or leave in mid-call."""

import signal
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest

from tests.remote.rig import Marks, Rig, placed
from tests.support.server import eventually
from tests.support.workflows import each


@contextmanager
def dask_workers(rig, scheduler, size):
    with ExitStack() as stack:
        folders = (rig.folder / f"dask-{number}" for number in range(size))
        made = [stack.enter_context(scheduler.worker(folder, threads=2)) for folder in folders]
        eventually(lambda: all("Registered to" in worker.output for worker in made))
        yield {worker.process.pid: worker for worker in made}


@pytest.mark.parametrize("pool", ["busy", "dask"])
def test_a_worker_killed_under_load_loses_no_run_and_repeats_nothing_unannounced(
    rig, scheduler, marks, pool
):
    lenient = {"onError": "CONTINUE"}
    flow = rig.apply([each(), placed("a", "FETCH", pool), placed("b", "PAY", pool, lenient)])
    with dask_workers(rig, scheduler, 2) if pool == "dask" else rig.workers(pool, 2) as workers:
        stuck = rig.start([placed("a", "PAY", pool)], marks.payload(gated=True))
        victim = workers[marks.waiter()]
        runs = [rig.start(flow, {"items": [marks.payload()] * 10}) for _ in range(8)]
        eventually(lambda: len(marks["paid"]) > 20)
        victim.stop(signal.SIGKILL)
        results = [result for run in runs for result in rig.results(run)]
        ended = [rig.server.wait_for(run) for run in (stuck, *runs)]
    doubts = {doubt["callKey"] for run in ended for doubt in run.get("inDoubt", [])}
    assert ended[0]["status"] == "FAILURE"
    assert marks["paid"][0] in doubts
    assert set(Counter(marks["paid"]).values()) == {1}
    assert len(results) + len(doubts) == 81
    assert len(set(marks["paid"]) - doubts) == len(results)


def test_calls_go_on_elsewhere_from_where_they_were(rig, tmp_path_factory):
    stream, person, step = (Marks(tmp_path_factory.mktemp("marks")) for _ in range(3))
    with rig.workers("moving"):
        streaming = rig.start([placed("a", "PAGES", "moving")], stream.payload())
        asking = rig.start([placed("a", "ASK_THEN_PAY", "moving")], person.payload())
        paying = rig.start([placed("a", "ASK_THEN_PAY", "moving")], step.payload(gated=True))
        for marks in (stream, person, step):
            marks.waiter()
        eventually(lambda: rig.listed("moving")[0]["usedSlots"] == 2)
    stream.open_gate()
    rig.approve(asking, "a")  # The wait stays open while there is no worker.
    with rig.workers("moving"):
        assert rig.results(streaming) == [0, 1, 2, 3, 4, 5]
        assert rig.results(asking) == ["approve"]
        doubts = rig.server.wait_for(paying)["inDoubt"]
    assert stream["cursors"] == ["None", "2"]
    assert len(person["paid"]) == len(set(person["paid"])) == 2
    assert [doubt["callKey"] for doubt in doubts] == step["paid"]


def test_sigterm_lets_the_calls_in_hand_finish_and_takes_no_more(rig, marks):
    with rig.workers("leaving") as workers:
        run = rig.start([placed("a", "PAY", "leaving")], marks.payload(gated=True))
        worker = workers[marks.waiter()]
        worker.process.terminate()
        eventually(lambda: rig.listed("leaving")[0]["draining"])
        late = rig.start([placed("a", "PAY", "leaving")], marks.payload())
        marks.open_gate()
        assert rig.results(run)
        assert worker.process.wait(60) == 0
    eventually(lambda: rig.task(late, "a")["metadata"].get("waitingForPool"))
    assert len(marks["paid"]) == 1


def test_a_frozen_worker_loses_its_lease_and_its_late_answer_counts_for_nothing(tmp_path, marks):
    with Rig(tmp_path, "--workers.lease=2s") as rig, rig.workers("cold", 2) as workers:
        run = rig.start([placed("a", "HANG", "cold")], marks.payload())
        frozen = workers[marks.waiter()].process
        frozen.send_signal(signal.SIGSTOP)
        assert marks.waiter(2) != frozen.pid
        marks.open_gate()
        frozen.send_signal(signal.SIGCONT)
        assert rig.results(run) == [marks.waiter(len(marks["waiting"]))]
        eventually(lambda: len(rig.listed("cold")) == 2)


def test_after_a_crash_only_the_call_that_had_a_slot_is_in_doubt(tmp_path, marks):
    with Rig(tmp_path) as rig, rig.workers("default", 1, "--capacity=1"):
        flow = rig.apply([placed("a", "PAY", "default")])
        begun = rig.start(flow, marks.payload(gated=True))
        marks.waiter()
        waiting = rig.start(flow, marks.payload())
        eventually(lambda: rig.task(waiting, "a")["metadata"].get("waitingForPool"))
        rig.server.flags.append(f"--port={rig.server.url.rpartition(':')[2]}")
        rig.server.restart(signal.SIGKILL)
        assert rig.results(waiting)  # So the worker has dialled again.
        aborted = rig.server.wait_for(begun)
        assert aborted["status"] == "ABORTED"
        assert [doubt["callKey"] for doubt in aborted["inDoubt"]] == marks["paid"][:1]

        landing = rig.start(flow, marks.payload(gated=True))
        marks.waiter(2)
        rig.server.process.terminate()
        eventually(lambda: rig.server.client.get("/actuator/health").status_code == 503)
        marks.open_gate()
        assert rig.server.process.wait(60) == 0
        rig.server.restart()
        assert rig.results(landing)
        assert len(marks["paid"]) == 3
