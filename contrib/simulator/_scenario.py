"""All that one simulation is made of, as data, so that it can be printed and made smaller.

Every default is the plainest choice, which is what shrinking moves toward.
"""

import random
from collections.abc import Iterator
from itertools import count
from typing import Literal

from msgspec import Struct

from yukta.model import FAULT_POINTS

TICK = "tick"  # Of the event loop. It counts as a fault point, and so does each commit.
COMMIT = "commit"
LEASE = 20.0


class _Part(Struct, omit_defaults=True):
    pass


class Block(_Part):
    """A piece of a workflow that takes items and gives items."""

    kind: str
    name: str
    body: list["Block"] = []  # Of a child workflow, a loop or a branch.
    other: list["Block"] = []  # The second branch.
    effect: str = "once"
    seconds: float = 0
    concurrency: int = 1
    ordered: bool = True
    mappers: int = 0  # How many stand right ahead of it.
    size: int | None = None  # Of a batch.
    timeout: float | None = None  # Of a child.
    strategy: str = "ABORT"  # Of a loop.
    retry: Literal["never", "always", "unless in doubt"] = "never"
    on_error: str = "FAIL"
    on_doubt: str = "ABORT"
    element_timeout: bool = False
    rate_limit: bool = False
    lenient: bool = False  # A merge goes on if one of its branches fails.

    @property
    def sets_aside(self) -> bool:
        return self.on_error != "FAIL" or self.on_doubt == "ROUTE"

    @property
    def repeats_doubts(self) -> bool:
        return self.retry == "always" and self.on_doubt != "ROUTE"


class Fault(_Part):
    """What the service does with the first tries of one block's calls for one item."""

    block: str
    item: int
    tries: list[Literal["busy", "lost reply", "no reply", "never arrives"]]
    step: int = 0


class Defect(_Part):
    """The service refuses one block's call for one item until a node is edited."""

    block: str
    item: int
    in_mapper: bool = False


class Outage(_Part):
    """Strikes a server `ticks` after `point` was reached that many `times`, since the last did."""

    kind: Literal["crash", "shutdown", "cancel", "interrupt", "freeze"]
    point: str
    times: int
    ticks: int = 0
    seconds: float = 0  # For which it stays down, or frozen.


class Meddling(_Part):
    """A command that someone sends to a run that needs none."""

    kind: Literal["pause", "step", "stop", "repair a child"]
    after: float


class Scenario(_Part):
    """`seed` decides the order of tasks, the store's delays and the operator's choices."""

    seed: int
    items: int = 1
    blocks: list[Block] = []
    faults: list[Fault] = []
    defects: list[Defect] = []
    outages: list[Outage] = []
    meddling: list[Meddling] = []
    recovery: str = "safe"
    short_grace: bool = False
    servers: int = 1
    machines_vanish: bool = False  # A crashed server's address gives no answer, not even a refusal.
    parks_at_once: bool = False
    slots: int = 0
    rivals: int = 0  # Runs of another workflow, which all have one concurrency key.

    def undisturbed(self) -> "Scenario":
        return Scenario(self.seed, self.items, self.blocks)

    def lineages(self) -> Iterator[tuple[Block, ...]]:
        """Each block, behind the blocks that it lies in."""
        paths = [(block,) for block in self.blocks]
        while paths:
            yield (path := paths.pop())
            paths += [(*path, block) for block in path[-1].body + path[-1].other]


_KINDS = {
    "call": 8,
    "child": 4,
    "saga": 2,
    "loop": 2,
    **dict.fromkeys(["parallel", "delay", "approval", "batch", "split"], 1),
    **dict.fromkeys(["join", "merge", "aside"], 1),
}
_NESTING = ("child", "loop", "join", "merge", "aside")
_CALLING = ("call", "saga", "parallel")


def draw(seed: int) -> Scenario:
    dice = random.Random(seed)
    scenario = Scenario(seed, dice.choice([1, 2, 3, 3, 4, 6]))
    scenario.blocks = _Blocks(dice).line(depth=0, is_paired=False)
    callers = [path for path in scenario.lineages() if path[-1].kind in _CALLING]
    for path in dice.choices(callers, k=dice.choice([0, 1, 1, 2, 4])) if callers else ():
        kinds = ["busy", "busy", "lost reply", "no reply", "never arrives"]
        tries = dice.choices(kinds, k=dice.choice([1, 1, 2, 4]))
        item, step = dice.randrange(scenario.items), dice.randrange(4)
        scenario.faults.append(Fault(path[-1].name, item, tries, step))
    editable = [path[-1] for path in callers if path[-1].kind == "call" and _fails_the_run(path)]
    if editable and dice.random() < 0.4:
        block = dice.choice(editable)
        scenario.defects = [Defect(block.name, dice.randrange(scenario.items), block.mappers > 0)]
    scenario.outages = [_outage(dice) for _ in range(dice.choice([0, 1, 1, 2, 3, 5]))]
    scenario.meddling = [
        Meddling(
            dice.choice(["pause", "step", "stop", "repair a child"]),
            dice.choice([0, 0.01, 0.1, 0.5]),
        )
        for _ in range(dice.choice([0, 0, 0, 1, 2]))
    ]
    scenario.recovery = dice.choice(["safe"] * 6 + ["manual", "always"])
    scenario.short_grace = dice.random() < 0.3
    scenario.parks_at_once = dice.random() < 0.6
    scenario.slots, scenario.rivals = dice.choice([0, 0, 0, 1, 2]), dice.choice([0, 0, 0, 2, 3])
    scenario.servers = dice.choice([1, 1, 1, 2, 2, 3])
    scenario.machines_vanish = dice.random() < 0.5
    for outage in scenario.outages if scenario.servers > 1 else ():
        outage.kind = dice.choice([outage.kind, outage.kind, "freeze"])
        outage.seconds = dice.choice([0, LEASE / 4, 2 * LEASE, 2 * LEASE])
    return scenario


def _fails_the_run(path: tuple[Block, ...]) -> bool:
    return not any(block.sets_aside or block.strategy != "ABORT" for block in path)


def _outage(dice: random.Random) -> Outage:
    kind = dice.choice(["crash", "crash", "crash", "shutdown", "shutdown", "cancel", "interrupt"])
    point = dice.choice([TICK, COMMIT, dice.choice(FAULT_POINTS), dice.choice(FAULT_POINTS)])
    most = {TICK: 400, COMMIT: 30}.get(
        point, 6 if point.startswith(("call", "child", "run.park")) else 1
    )
    return Outage(kind, point, round(most ** dice.random()), dice.choice([0, 0, 1, 2, 3, 8]))


class _Blocks:
    def __init__(self, dice: random.Random) -> None:
        self._dice = dice
        self._numbers = count(1)

    def line(self, depth: int, is_paired: bool) -> list[Block]:
        """Between a fork and its JOIN, items are paired: each must come out once, as itself."""
        kinds = {
            kind: weight
            for kind, weight in _KINDS.items()
            if not (depth >= 2 and kind in _NESTING)
            and not (is_paired and kind in ("split", "merge", "aside"))
        }
        size = self._dice.randint(1, 2 if depth else 4)
        chosen = self._dice.choices([*kinds], [*kinds.values()], k=size)
        return [self._block(kind, depth, is_paired) for kind in chosen]

    def _block(self, kind: str, depth: int, is_paired: bool, is_round: bool = False) -> Block:
        dice = self._dice
        block = Block(kind, f"{kind}{next(self._numbers)}", seconds=dice.choice([0, 0.01, 0.2]))
        if kind in ("child", "aside"):
            block.body = self.line(depth + 1, is_paired)
        if kind in ("join", "merge"):
            block.body, block.other = (
                self.line(depth + 1, is_paired or kind == "join") for _ in range(2)
            )
        if kind == "loop":
            target = dice.choice(["call", "saga", "child"])
            block.body = [self._block(target, depth + 1, is_paired, is_round=True)]
            block.strategy = dice.choice(["ABORT", "RETRY"])
        if kind == "call":
            block.effect = dice.choice(["once", "once", "once", "repeatable"])
        if kind == "child":
            block.timeout = dice.choice([None, None, 25])
        if kind == "batch":
            block.size = dice.choice([None, 2, 3])
        block.lenient = kind == "merge" and not depth and dice.random() < 0.4
        if kind in (*_CALLING, "child", "loop") and not is_round:
            self._add_policy(block, is_paired)
        return block

    def _add_policy(self, block: Block, is_paired: bool) -> None:
        dice = self._dice
        block.concurrency = 1 if block.kind == "loop" else dice.choice([1, 3])
        block.ordered = dice.random() < 0.8
        block.mappers = dice.choice([0, 0, 1, 2]) if block.kind == "call" else 0
        block.retry = dice.choice(["never", "never", "always", "unless in doubt"])
        block.element_timeout = block.kind in _CALLING and dice.random() < 0.3
        block.rate_limit = dice.random() < 0.1
        if not is_paired:
            block.on_error = dice.choice(["FAIL"] * 8 + ["CONTINUE", "ROUTE"])
            block.on_doubt = dice.choice(["ABORT"] * 9 + ["ROUTE"])
