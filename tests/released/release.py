"""One boot of a release, in a process of its own: `make.py` puts that release on the path."""

import json
import os
import signal
import sys
from pathlib import Path

import trio

import yukta
from tests.released.cases import CASES
from tests.released.user import User
from tests.released.world import BOOTS, Call, ShiftedClock, Shop, open_engine


async def serve(boot, store, manifest, shop):
    """Bring every case to its state, add what happened to the manifest, and die by SIGKILL."""
    cases = json.loads(manifest.read_text())
    for name, case in CASES.items():
        cases.setdefault(name, {"runs": [], "calls": []})
        for path, status in case.troubles_at_boot:
            shop.troubles[name, path] = [status]

    async with open_engine(store, shop) as engine:
        users = [
            User(engine, shop, name, kept["runs"], [Call(*call) for call in kept["calls"]])
            for name, kept in cases.items()
        ]
        async with trio.open_nursery() as nursery:
            for user in users:
                nursery.start_soon(user.act, CASES[user.name], boot)
        await trio.sleep(2)  # For the last answers to be stored.
        for user in users:
            cases[user.name]["calls"] += user.calls
            if boot == "before":
                cases[user.name]["shown"] = await user.read_back()
        manifest.write_text(json.dumps(cases))
        os.kill(os.getpid(), signal.SIGKILL)


def main(source, boot, store, manifest):
    assert Path(yukta.__file__).is_relative_to(source), f"Not the release: {yukta.__file__}"
    with Shop("old") as shop:
        clock = ShiftedClock(BOOTS[boot])
        trio.run(serve, boot, json.loads(store), Path(manifest), shop, clock=clock)


if __name__ == "__main__":
    main(*sys.argv[1:])
