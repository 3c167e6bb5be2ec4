from contextlib import asynccontextmanager

import pytest

from tests.engine.rig import Calls, Rig, scripted_types
from tests.support.crashes import until_crash


@pytest.fixture
def boot(tmp_path):
    """Opens the same store each time, and the block ends in a crash. Calls add up across boots."""
    calls = Calls()

    @asynccontextmanager
    async def booted(main=None, *, plugins=(), settings=None, **others):
        plugins = [*scripted_types(calls), *plugins]
        async with until_crash(tmp_path, plugins=plugins, settings=settings) as engine:
            rig = Rig(engine, calls)
            if main is not None:
                await rig.apply(main, **others)
            yield rig

    return booted
