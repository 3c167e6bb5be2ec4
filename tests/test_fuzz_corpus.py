"""The kept inputs of each fuzz target, replayed without a fuzzer."""

from importlib import import_module

import pytest

from fuzz import TARGETS, inputs_of
from fuzz.targets.requests import open_server


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "requests"])
def test_no_kept_input_breaks_a_promise(target):
    for data in inputs_of(target):
        import_module(f"fuzz.targets.{target}").check(data)


async def test_no_kept_request_is_a_fault():
    async with open_server() as server:
        for data in inputs_of("requests"):
            await server.check(data)
