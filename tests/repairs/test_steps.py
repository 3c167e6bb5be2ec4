"""Steps give on a replay what they gave the first time."""

import threading

import pytest
import trio

import yukta
from tests.engine.rig import HOUR, finished, items, over_items, rigged, running
from tests.repairs.rig import RETRY, Services, after, failed, made_of_steps
from tests.support.workflows import chain, node
from yukta.commands import Retry
from yukta.plugin import Entry

STEPS = chain(node("a", "STEPS"))
RETRIED = chain(node("a", "STEPS", engine=RETRY))


class Declined(yukta.CallFailed):
    def __init__(self, card, *, code):
        super().__init__(f"{card} was declined", retryable=False, status=402)
        self.code = code


async def across_a_restart(folder, before, after_it=None):
    """The end of a run that is asleep when its engine closes."""
    async with running(STEPS, plugins=[made_of_steps(before)], data_dir=folder) as run:
        await trio.sleep(60)
    async with rigged(plugins=[made_of_steps(after_it or before)], data_dir=folder) as rig:
        return await rig.adopt(run).look(after=2 * HOUR)


@pytest.mark.parametrize("by_command", [False, True], ids=["policy", "command"])
async def test_a_failure_that_the_code_has_moved_past_is_replayed(virtual_clock, by_command):
    services = Services(ship=[OSError("no van")], release=[OSError("busy")])

    async def order(context):
        await services.step(context, "charge")
        try:
            return await services.step(context, "ship")
        except OSError:
            await services.step(context, "refund")
            return await services.step(context, "release")

    async with rigged(STEPS if by_command else RETRIED, plugins=[made_of_steps(order)]) as rig:
        run = await (await failed(rig)).send(Retry()) if by_command else await rig.start()
        assert (await run.end()).results == ["release done"]
    assert services.called == ["charge", "ship", "refund", "release", "release"]


async def test_cancelled_code_records_no_step_after_a_failure_that_will_be_retried(virtual_clock):
    services = Services(charge=[OSError("busy")])

    async def order(context):
        with trio.CancelScope() as scope:
            try:
                await services.step(context, "charge")
            except OSError:
                scope.cancel()
                await context.step("verdict", lambda step: "unpaid", effect="none")
            else:
                return await context.step("verdict", lambda step: "paid", effect="none")
        raise OSError("cut off")

    async with rigged(STEPS, plugins=[made_of_steps(order)]) as rig:
        assert (await after(await failed(rig), Retry())).results == ["paid"]


async def test_a_steps_error_is_the_same_live_and_on_replay(virtual_clock, tmp_path):
    services, caught = Services(charge=[Declined("Visa", code="funds")]), []

    async def order(context):
        try:
            await services.step(context, "charge")
        except Declined as error:
            caught.append((type(error), str(error), error.retryable, error.status, error.code))
        await context.sleep(HOUR)
        return "declined"

    end = await across_a_restart(tmp_path, order)
    assert (end.results, services.called) == (["declined"], ["charge"])
    assert caught == [(Declined, "Visa was declined", False, 402, "funds")] * 2


def side_by_side(name_of):
    async def quotes(context):
        async def ask(number):
            async def call(step):
                await trio.sleep(10)
                return number

            await trio.sleep(next(delays))
            found[str(number)] = await context.step(name_of(number), call)

        found = {}
        async with trio.open_nursery() as nursery:
            for number in range(3):
                nursery.start_soon(ask, number)
        await context.sleep(HOUR)
        return found

    delays = iter([1, 2, 3, 3, 2, 1])
    return quotes


async def test_steps_side_by_side_get_their_own_results_back(virtual_clock, tmp_path):
    end = await across_a_restart(tmp_path, side_by_side("quote {}".format))
    assert end.results == [{"0": 0, "1": 1, "2": 2}]


async def test_steps_of_one_name_side_by_side_are_refused(virtual_clock, tmp_path):
    end = await across_a_restart(tmp_path, side_by_side(lambda _: "quote"))
    assert (end.status, end.results) == ("FAILURE", [])
    assert "quote" in end.error


async def test_a_renamed_step_holds_its_run_until_the_name_is_back(virtual_clock, tmp_path):
    services = Services()

    def charging(name):
        async def order(context):
            receipt = await services.step(context, name)
            await context.sleep(HOUR)
            return receipt

        return order

    held = await across_a_restart(tmp_path, charging("charge"), charging("bill"))
    assert (held.status, services.called) == ("RUNNING", ["charge"])
    assert "charge" in held.error
    async with rigged(plugins=[made_of_steps(charging("charge"))], data_dir=tmp_path) as rig:
        run = rig.engine.execution(held.snapshot.execution_id)
        assert (await run.wait()).results == ["charge done"]
    assert services.called == ["charge"]


async def test_a_plain_function_as_a_step_runs_once_on_a_thread():
    threads = []

    def charge(step):
        threads.append(threading.current_thread())
        return "receipt"

    plugin = made_of_steps(lambda context: context.step("charge", charge))
    end = await finished(RETRIED, plugins=[plugin])
    assert (end.results, len(threads)) == (["receipt"], 1)
    assert threads != [threading.current_thread()]


@pytest.mark.parametrize("on_disk", [False, True])
async def test_updates_of_one_entry_take_turns_whatever_its_limits(
    virtual_clock, tmp_path, on_disk
):
    def counting(name, entry):
        @yukta.processor(name, effect="none", concurrency=20)
        async def count(message, options, context):
            return await context.update(entry, lambda total: (total or 0) + 1) or 0

        return count

    plugins = [counting("FREE", Entry("s", "n")), counting("CAPPED", Entry("s", "n", most=5))]
    flows = {"main": over_items(node("a", "FREE")), "capped": over_items(node("a", "CAPPED"))}
    async with rigged(**flows, plugins=plugins, data_dir=tmp_path if on_disk else None) as rig:
        runs = [await rig.start(items(20), name) for name in flows]
        seen = [total for run in runs for total in (await run.end()).results]
    assert sorted(seen) == [*range(40)]


async def test_a_retry_command_repeats_only_the_step_that_failed(virtual_clock):
    services = Services(ship=[OSError("no van")])

    async def order(context):
        return [await services.step(context, name) for name in ("charge", "ship")]

    async with rigged(STEPS, plugins=[made_of_steps(order)]) as rig:
        end = await after(await failed(rig), Retry())
    assert end.results == [["charge done", "ship done"]]
    assert (services.called, len(set(services.keys))) == (["charge", "ship", "ship"], 2)
