"""The states that a pinned store holds, each in a session of its own, and how each must end.

A case has a method for each boot that concerns it. A release runs `earlier` and `before`, and is
killed after each. Today's code runs `after`, five minutes on, and `later`, when hours have passed.
`calls` are all the calls that today's code may make. A receipt says `old` if the release got it.

Pinned stores have been through `earlier` and `before`, so add a case rather than change those.
"""

from tests.released.world import HELD, HOUR
from tests.support.workflows import chain, each, graph, line, node
from yukta import commands

CASES = {}

SHOP = "${sys.yukta.var.shop}/${context.sessionId}"
THREE = {"items": [{"n": 1}, {"n": 2}, {"n": 3}]}
RETRY_AT_ONCE = {"engine": {"retry": {"maxAttempts": 2, "backoffMs": 1}}}
RETRY_IN_AN_HOUR = {
    "engine": {"retry": {"maxAttempts": 2, "backoffMs": 3_600_000, "maxBackoffMs": 3_600_000}},
    "timeoutSeconds": 2 * HOUR,
}


class Case:
    calls = ()
    renews_keys = False  # Whether a call that definitely failed may come back under another key.
    troubles_at_boot = ()  # For calls that the boot `before` makes by itself.

    def __init_subclass__(cls):
        CASES[cls.__name__] = cls()


def request(action, method="POST", number="${payload.n}", **config):
    url = f"{SHOP}/{action}/{number}"
    return node(action, "HTTP_REQUEST", **{"url": url, "method": method, "concurrency": 1} | config)


def pay(**config):
    return request("pay", **config)


def ship(**config):
    return request("ship", number=1, **config)


def check():
    return request("check", "GET", 1)


def ask(**config):
    return node("ask", "WAIT_FOR_SIGNAL", signal="go", timeoutSeconds=24 * HOUR, **config)


def child(**config):
    return node("child", "SUB_WORKFLOW", workflowId="inner", **config)


def loop(**config):
    target = {"method": "POST", "url": SHOP + "/round/${payload.body.next}"}
    config |= {"exitCondition": "payload.body.next > 3", "failureStrategy": "RETRY"}
    return node(
        "loop", "LOOP_PREDICATE", targetPluginId="HTTP_REQUEST", targetConfig=target, **config
    )


def receipts(*texts):
    return [{"body": {"receipt": text}} for text in texts]


def from_children(*texts):
    return [{"status": "SUCCESS", "results": receipts(text)} for text in texts]


# Runs that have ended.


class Succeeded(Case):
    async def before(self, user):
        await user.apply(chain(pay()))
        await user.start(idempotency_key="order-1")
        await user.ends("SUCCESS")

    async def after(self, user):
        await user.start(idempotency_key="order-1")
        assert user.runs[0] == user.runs[1]
        await user.ends("SUCCESS", receipts("pay/1 old"))


class Failed(Case):
    calls = ("pay/2", "pay/3")

    async def before(self, user):
        user.trouble("pay/2", 503)
        await user.apply(chain(each(), pay()))
        await user.start(THREE)
        await user.ends("FAILURE")

    async def after(self, user):
        await user.command(commands.RetryNode("pay"))
        await user.ends("SUCCESS", receipts("pay/1 old", "pay/2 new", "pay/3 new"))


class FailedThenEdited(Failed):
    renews_keys = True

    async def after(self, user):
        await user.apply(chain(each(), pay(body={"currency": "EUR"})))
        await user.command(commands.RetryNode("pay", latest=True))
        await user.ends("SUCCESS", receipts("pay/1 old", "pay/2 new", "pay/3 new"))


class Retried(Case):
    async def before(self, user):
        await Failed().before(user)
        await user.command(commands.RetryNode("pay"))
        await user.ends("SUCCESS")

    async def after(self, user):
        await user.is_refused(commands.RetryNode("pay"), user.runs[0])
        await user.ends("SUCCESS", receipts("pay/1 old", "pay/2 old", "pay/3 old"))


class RetryFailedFurtherOn(Case):
    calls = ("pay/3",)

    async def before(self, user):
        user.trouble("pay/3", 503)
        await Failed().before(user)
        await user.command(commands.RetryNode("pay"))
        await user.ends("FAILURE")

    async def after(self, user):
        await user.command(commands.RetryNode("pay"))
        await user.ends("SUCCESS", receipts("pay/1 old", "pay/2 old", "pay/3 new"))


class RetrySuperseded(RetryFailedFurtherOn):
    async def after(self, user):
        await user.is_refused(commands.RetryNode("pay"), user.runs[0])
        await super().after(user)


class Stopped(Case):
    calls = ("ship/1",)

    async def before(self, user):
        await user.apply(chain(pay(), ask(), ship()))
        await user.start()
        await user.is_asked()
        await user.command(commands.StopWorkflow(reason="Not today"))
        await user.ends("STOPPED")

    async def after(self, user):
        await user.ends("STOPPED", [])
        await user.command(commands.RestartFromNode("ask"))
        await user.approve()
        await user.ends("SUCCESS", receipts("ship/1 new"))


class Routed(Case):
    async def before(self, user):
        user.trouble("pay/2", 503)
        nodes = chain(each(), pay(engine={"onError": "ROUTE"}))["nodes"]
        dead = node("dead", "CONSOLE_TERMINAL")
        await user.apply(graph([*nodes, dead], "in each", "each pay", "pay out", "pay dead error"))
        await user.start(THREE)
        await user.ends("SUCCESS")

    async def after(self, user):
        assert (await user.snapshot()).failed_messages == 1


# Calls in doubt.


class InDoubt(Case):
    """The third call has succeeded, and its output waits for the second's."""

    calls = ("pay/2",)

    async def before(self, user):
        user.trouble("pay/2", HELD)
        await user.apply(chain(each(), pay(concurrency=3)))
        await user.start(THREE)
        await user.has_called("pay/1", "pay/2", "pay/3")

    async def after(self, user):
        await user.recover()
        await user.ends("SUCCESS", receipts("pay/1 old", "pay/2 new", "pay/3 old"))


class OnlyCallInDoubt(Case):
    calls = ("pay/1",)

    async def before(self, user):
        user.trouble("pay/1", HELD)
        await user.apply(chain(pay()))
        await user.start()
        await user.has_called("pay/1")

    async def after(self, user):
        await user.recover()
        await user.ends("SUCCESS", receipts("pay/1 new"))


class Aborted(Case):
    calls = InDoubt.calls
    earlier, after = InDoubt.before, InDoubt.after


class Recovered(Case):
    earlier = InDoubt.before

    async def before(self, user):
        await user.recover()
        await user.ends("SUCCESS")

    async def after(self, user):
        await user.is_refused(commands.Recover(), user.runs[0])
        await user.ends("SUCCESS", receipts("pay/1 old", "pay/2 old", "pay/3 old"))


class RecoveryInDoubt(Case):
    calls = InDoubt.calls
    earlier, after = InDoubt.before, InDoubt.after

    async def before(self, user):
        user.trouble("pay/2", HELD)
        await user.recover()
        await user.has_called("pay/2")


class RetryInDoubt(Case):
    calls = ("pay/2", "pay/3")

    async def earlier(self, user):
        await Failed().before(user)

    async def before(self, user):
        user.trouble("pay/2", HELD)
        await user.command(commands.RetryNode("pay"))
        await user.has_called("pay/2")

    async def after(self, user):
        await user.recover()
        await user.ends("SUCCESS", receipts("pay/1 old", "pay/2 new", "pay/3 new"))


class TimedOutInDoubt(Case):
    calls = ("pay/1",)

    async def before(self, user):
        user.trouble("pay/1", HELD)
        await user.apply(chain(pay(engine={"elementTimeoutMs": 5000})))
        await user.start()
        await user.ends("FAILURE")

    async def after(self, user):
        assert len((await user.snapshot()).in_doubt) == 1
        await user.command(commands.RetryNode("pay"))
        await user.ends("SUCCESS", receipts("pay/1 new"))


class StepInDoubt(Case):
    calls = ("ship/1", "notify/1")

    async def before(self, user):
        user.trouble("ship/1", HELD)
        await user.apply(chain(node("order", "ORDER")))
        await user.start()
        await user.has_called("ship/1")

    async def after(self, user):
        await user.recover()
        await user.ends("SUCCESS", [["charge/1 old", "ship/1 new", "notify/1 new"]])


# Runs that wait for a person.


class Waiting(Case):
    calls = ("ship/1",)

    async def before(self, user):
        await user.apply(chain(pay(), ask(), ship()))
        await user.start()
        await user.is_asked()

    async def after(self, user):
        await user.approve()
        await user.ends("SUCCESS", receipts("ship/1 new"))


class Queued(Case):
    """It is held back by a limit that a command has set for the whole server."""

    calls = ("pay/2",)

    async def earlier(self, user):
        await user.command_server(commands.SetLimits(max_concurrent=500, max_per_workflow=1))

    async def before(self, user):
        await user.apply(chain(pay(), ask()))
        await user.start()
        await user.is_asked()
        await user.start({"n": 2})
        await user.command(commands.SetPriority(5))

    async def after(self, user):
        await user.approve()  # The first gives its slot back while it waits.
        await user.approve()
        await user.ends("SUCCESS", receipts("pay/2 new"))


class Paused(Case):
    calls = ("ship/1",)

    async def before(self, user):
        await Waiting().before(user)
        await user.command(commands.PauseWorkflow())

    async def later(self, user):
        assert (await user.snapshot()).paused
        await user.command(commands.ResumeWorkflow())
        await Waiting().after(user)


class NodePaused(Case):
    calls = ("ship/1",)

    async def before(self, user):
        await Waiting().before(user)
        await user.command(commands.PauseNode("ship"))
        await user.approve()

    async def later(self, user):
        assert user.calls == []
        await user.command(commands.ResumeNode("ship"))
        await user.ends("SUCCESS", receipts("ship/1 new"))


class Stepped(Case):
    calls = ("pay/2", "pay/3")

    async def before(self, user):
        await user.apply(chain(ask(), each(), pay()))
        await user.start(THREE)
        await user.command(commands.EnableStepMode("pay"))
        await user.approve()
        await user.command(commands.StepNode("pay"))
        await user.has_called("pay/1")

    async def later(self, user):
        assert user.calls == []
        await user.command(commands.ResumeNode("pay"))
        await user.ends("SUCCESS", receipts("pay/1 old", "pay/2 new", "pay/3 new"))


class SignalledEarly(Case):
    async def before(self, user):
        await user.apply(chain(node("nap", "DELAY", delayMs=3_600_000), ask(acceptEarly=True)))
        await user.start()
        await user.command(commands.SignalNode("ask", "go", "approve", {"by": "phone"}))

    async def later(self, user):
        await user.ends("SUCCESS", [{"n": 1}])


class AgentWaiting(Case):
    """One tool call was approved and made, and the second awaits approval."""

    calls = ("pay/2", "model/3")

    async def before(self, user):
        tool = {"workflowId": "refund", "description": "Refunds an order", "requireApproval": True}
        model = {"provider": "openai", "baseUrl": SHOP, "model": "m", "prompt": "Refund both"}
        await user.apply(
            chain(node("agent", "AGENT", workflows=[tool], **model)), refund=chain(pay())
        )
        await user.start()
        await user.approve()
        await user.is_asked()

    async def after(self, user):
        await user.approve()
        usage = {"inputTokens": 30, "outputTokens": 15}
        [result] = (await user.ends("SUCCESS", [{"turns": 3, "usage": usage}])).results
        assert "pay/1 old" in result["content"]
        assert "pay/2 new" in result["content"]


# Runs that wait for a time. One that began its wait afresh would not end.


class Sleeping(Case):
    calls = ("ship/1",)

    async def before(self, user):
        await user.apply(chain(pay(), node("nap", "DELAY", delayMs=3_600_000), ship()))
        await user.start()
        await user.has_called("pay/1")

    async def later(self, user):
        await user.ends("SUCCESS", receipts("ship/1 new"))


class BackingOff(Case):
    calls = ("pay/2", "pay/3")

    async def before(self, user):
        user.trouble("pay/2", 503)
        await user.apply(chain(each(), pay(**RETRY_IN_AN_HOUR)))
        await user.start(THREE)
        await user.has_called("pay/2")

    async def later(self, user):
        await user.ends("SUCCESS", receipts("pay/1 old", "pay/2 new", "pay/3 new"))


class StepFailureCaught(Case):
    calls = ("notify/1",)

    async def before(self, user):
        user.trouble("ship/1", 503)
        await user.apply(chain(node("order", "ORDER", **RETRY_AT_ONCE)))
        await user.start()
        await user.has_called("refund/1")

    async def later(self, user):
        steps = ["charge/1 old", "ship/1 answered 503", "refund/1 old", "notify/1 new"]
        await user.ends("SUCCESS", [steps])


# Streams.


class Splitting(Case):
    """A breakpoint holds the stream, with 300 of its messages in the aggregate's state."""

    async def before(self, user):
        copy = node("copy", "MAPPER", mode="PROJECTION", mapping={"n": "payload.n"})
        await user.apply(chain(ask(), each(), copy, node("batch", "AGGREGATE", size=400)))
        await user.start({"items": [{"n": n} for n in range(2000)]})
        await user.command(commands.SetBreakpoint("copy", "payload.n", "700"))
        await user.approve()

    async def after(self, user):
        await user.command(commands.ResumeNode("copy"))
        batches = [[{"n": n} for n in range(at, at + 400)] for at in range(0, 2000, 400)]
        await user.ends("SUCCESS", [{"items": items, "count": 400} for items in batches])


class Joining(Case):
    async def before(self, user):
        nodes = chain(each(), pay(), ask(), node("join", "JOIN"))["nodes"]
        edges = "in each", "each pay", "each ask", "pay join", "ask join", "join out"
        await user.apply(graph(nodes, *edges))
        await user.start(THREE)
        await user.approve()
        await user.has_called("pay/3")

    async def after(self, user):
        await user.approve()
        await user.approve()
        pairs = [{"ask": {"n": n}, "pay": receipts(f"pay/{n} old")[0]} for n in (1, 2, 3)]
        await user.ends("SUCCESS", pairs)


class Paging(Case):
    calls = ("page/2", "page/3")

    async def before(self, user):
        user.trouble("page/2", HELD)
        paginate = {"items": "body.items", "next": "page < 3 ? '/Paging/page/' + body.next : null"}
        await user.apply(chain(request("page", "GET", paginate=paginate)))
        await user.start()
        await user.has_called("page/2")

    async def after(self, user):
        pages = [(1, "old"), (2, "new"), (3, "new")]
        await user.ends("SUCCESS", [f"page/{n}{x} {era}" for n, era in pages for x in "ab"])


class OutputHeldBack(Case):
    """The second call's many messages are stored apart until the first call has succeeded."""

    calls = ("book/1",)

    async def before(self, user):
        user.trouble("book/1", 503)
        await user.apply(chain(each(), node("tickets", "TICKETS", **RETRY_IN_AN_HOUR)))
        await user.start({"items": [{"n": 1}, {"n": 2}]})
        await user.has_called("book/1", "book/2")

    async def later(self, user):
        seats = [f"{each} {seat}" for each in ("book/1 new", "book/2 old") for seat in range(600)]
        await user.ends("SUCCESS", seats)


# Child runs.


class ChildWaiting(Case):
    """The first child has ended, the second waits, and the third has not begun."""

    calls = ("pay/3",)

    async def before(self, user):
        await user.apply(chain(each(), child()), inner=chain(pay(), ask()))
        await user.start(THREE)
        await user.approve()
        await user.is_asked()

    async def after(self, user):
        await user.approve()
        await user.approve()
        await user.ends("SUCCESS", from_children("pay/1 old", "pay/2 old", "pay/3 new"))


class ChildOnSecondAttempt(Case):
    """The first attempt's child failed before it paid. The second's has paid, and waits."""

    async def before(self, user):
        user.trouble("check/1", 503)
        await user.apply(chain(child(**RETRY_AT_ONCE)), inner=chain(check(), pay(number=1), ask()))
        await user.start()
        await user.is_asked()

    async def after(self, user):
        await user.approve()
        await user.ends("SUCCESS", from_children("pay/1 old"))


class ChildFailed(Case):
    calls = ("check/1",)

    async def before(self, user):
        user.trouble("check/1", 503)
        await user.apply(chain(child()), inner=chain(pay(), check()))
        await user.start()
        await user.ends("FAILURE")

    async def after(self, user):
        await user.command(commands.RetryNode("child"))
        await user.ends("SUCCESS", from_children("check/1 new"))


class ChildFailedInBackOff(Case):
    calls = ("check/1",)

    async def before(self, user):
        user.trouble("check/1", 503)
        longest = {"retry": {"backoffMs": 29_000, "maxBackoffMs": 29_000}}  # That a release allows.
        await user.apply(chain(child(engine=longest)), inner=chain(pay(), check()))
        await user.start()
        await user.has_called("check/1")

    async def after(self, user):
        await user.ends("SUCCESS", from_children("check/1 new"))


class ChildInDoubt(Case):
    calls = ("ship/1",)

    async def before(self, user):
        user.trouble("ship/1", HELD)
        await user.apply(chain(child()), inner=chain(pay(), ship()))
        await user.start()
        await user.has_called("ship/1")

    async def after(self, user):
        await user.recover()
        await user.ends("SUCCESS", from_children("ship/1 new"))


class ChildAborted(Case):
    calls = ChildInDoubt.calls
    earlier, after = ChildInDoubt.before, ChildInDoubt.after


# Loops.


class LoopInDoubt(Case):
    """Its rounds have succeeded, failed and succeeded, and the fourth is cut off."""

    calls = ("round/3",)

    async def before(self, user):
        user.trouble("round/2", 503)
        user.trouble("round/3", HELD)
        await user.apply(chain(loop()))
        await user.start({"body": {"next": 1}})
        await user.has_called("round/3")

    async def after(self, user):
        await user.recover()
        await user.ends("SUCCESS", receipts("round/3 new"))


class LoopSleeping(Case):
    """A round succeeded in one boot and the next round failed in another."""

    calls = ("round/3",)
    renews_keys = True
    troubles_at_boot = (("round/3", 503),)

    async def earlier(self, user):
        await user.apply(chain(loop(delayInterval="PT1H", maxDuration="P1D")))
        await user.start({"body": {"next": 2}})
        await user.has_called("round/2")

    async def before(self, user):
        await user.has_called("round/3")

    async def later(self, user):
        await user.ends("SUCCESS", receipts("round/3 new"))


# What outlasts runs.


class Counted(Case):
    async def before(self, user):
        own = node("own", "KV_STORE", op="incr", key="visits")
        await user.apply(chain(own, node("all", "KV_STORE", op="incr", key="sum", scope="server")))
        for total in (1, 3):
            await user.start()
            await user.ends("SUCCESS", [{"value": total}])

    async def after(self, user):
        await user.start()
        await user.ends("SUCCESS", [{"value": 6}])


class Conversation(Case):
    async def before(self, user):
        load = node("load", "SESSION_MEMORY", mode="load", sessionId="c", message="${payload.say}")
        await user.apply(
            chain(load, node("save", "SESSION_MEMORY", mode="append", assistant="Hej"))
        )
        await user.start({"say": "Grüß dich"})
        await user.ends("SUCCESS")

    async def after(self, user):
        await user.start({"say": "Again"})
        turns = [{"role": "user", "content": "Grüß dich"}, {"role": "assistant", "content": "Hej"}]
        await user.ends("SUCCESS", [{"history": turns}])


class Scheduled(Case):
    """Its first tick is made up for at the boot `before`, and its second at the boot `later`."""

    calls = ("pay/2",)

    async def earlier(self, user):
        tick = node(
            "tick", "SCHEDULE_TRIGGER", runPerTick=True, intervalMs=3_600_000, catchUp="last"
        )
        await user.apply(line(tick, pay(number="${payload.tick}"), node("out", "CONSOLE_TERMINAL")))

    async def before(self, user):
        await user.finds_run(1)
        await user.ends("SUCCESS")

    async def later(self, user):
        await user.finds_run(2)
        await user.ends("SUCCESS", receipts("pay/2 new"))


class ScheduleSuspended(Case):
    async def earlier(self, user):
        await Scheduled().earlier(user)
        await user.command_server(commands.SuspendSchedule(user.name, "main"))

    async def later(self, user):
        await user.command_server(commands.ResumeSchedule(user.name, "main"))
        assert await user.history() == []


class Versions(Case):
    """A run waits on the first version, which has a note and is no longer the current one."""

    calls = ("pay/1", "ship/1", "pay/2")

    async def before(self, user):
        await user.apply(chain(ask(), pay()))
        await user.note_version("Before the move")
        await user.start()
        await user.apply(chain(ship()))

    async def after(self, user):
        await user.approve()
        await user.ends("SUCCESS", receipts("pay/1 new"))
        await user.start()
        await user.ends("SUCCESS", receipts("ship/1 new"))
        _, first = await user.versions()
        assert first.note == "Before the move"
        await user.roll_back(first)
        await user.start({"n": 2})
        await user.approve()
        await user.ends("SUCCESS", receipts("pay/2 new"))
