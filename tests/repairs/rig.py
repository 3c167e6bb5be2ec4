"""Nodes that go wrong in the ways that a repair must deal with."""

import trio

import yukta
from tests.engine.rig import work
from tests.support.workflows import node

DAY = 86_400
RETRY = {"retry": {}}


def flaky(node_id, payload, times=1, **config):
    """Its first calls for this payload definitely fail."""
    return work(node_id, failOn=[payload], times=times, **config)


def doubtful(node_id, *payloads, **config):
    """Its first call for each of these payloads is cut off."""
    return work(node_id, failOn=list(payloads), times=1, error="InDoubt", **config)


def mapper(node_id, expression, **config):
    """Emits `{"n": expression}`."""
    return node(node_id, "MAPPER", mode="PROJECTION", mapping={"n": expression}, **config)


def loop(node_id, target, **config):
    """Runs the type and options of the node `target` in rounds."""
    rounds = {"targetPluginId": target["type"], "targetConfig": target["config"]}
    return node(node_id, "LOOP_PREDICATE", **rounds, **config)


def made_of_steps(function):
    """The node type STEPS, from an async function of the context."""

    @yukta.processor("STEPS", effect="none")
    async def plugin(message, options, context):
        return await function(context)

    return plugin


class Services:
    """Makes steps that record their calls. `errors` has what each raises, one error a call."""

    def __init__(self, **errors):
        self.called, self.keys = [], []
        self._errors = errors

    async def step(self, context, name, seconds=0):
        async def call(step):
            self.called.append(name)
            self.keys.append(step.call_key)
            await trio.sleep(seconds)
            if self._errors.get(name):
                raise self._errors[name].pop(0)
            return f"{name} done"

        return await context.step(name, call, target=f"the {name} service")


async def failed(rig, payload=None, **how):
    """A new run, once it has ended in failure."""
    run = await rig.start(payload, **how)
    end = await run.end()
    assert end.status == "FAILURE", end.snapshot
    return run


async def after(run, command):
    """The end of the run that the command makes."""
    return await (await run.send(command)).end()


async def doubts_of(run):
    return (await run.look()).snapshot.in_doubt


async def counts(run, command):
    """Kept, repeated and in doubt."""
    calls = await run.engine.dry_run(run.id, command)
    return calls.kept, calls.repeated, calls.in_doubt


async def unresolved(rig):
    return [row.execution_id for row in await rig.history(unresolved=True)]
