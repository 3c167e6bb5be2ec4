"""The rate limiter and the back-off that the engine and the nodes share."""

import pytest
import trio

from yukta.model import CallFailed
from yukta.plugin import RateLimiter, backoff_delay


async def test_the_expected_wait_counts_the_queue_but_not_those_who_left_it(virtual_clock):
    limiter, times = RateLimiter(), []

    async def call():
        async with limiter.turn("key", 0.5):
            times.append(trio.current_time())

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(call)
        await trio.sleep(1)
        assert (limiter.expected_wait("key", 0.5), limiter.expected_wait("other", 0.5)) == (5, 0)
        with trio.move_on_after(0.5):
            await call()
        assert limiter.expected_wait("key", 0.5) == 4.5
        await call()
    assert times == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("retry_after", "failures", "seconds"),
    [(None, 1, 3), (None, 3, 12), (None, 9, 20), (100, 1, 100), (1e6, 1, 300), (-1, 1, 0)],
)
def test_a_delay_doubles_up_to_its_limit_unless_the_service_names_one(
    retry_after, failures, seconds
):
    error = CallFailed("no", retry_after=retry_after)
    assert backoff_delay(error, failures, first=2, longest=20, jitter=(1.5, 1.5)) == seconds
