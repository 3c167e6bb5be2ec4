import trio

from yukta.server._streams import Streams
from yukta.service import EventPage, EventSource, WaitScope


async def never(position):
    await trio.sleep_forever()


async def at_once(position):
    await trio.lowlevel.checkpoint()


async def test_a_quiet_stream_is_pinged_every_fifteen_seconds(virtual_clock):
    frames = Streams(WaitScope()).frames(EventSource("quiet", 0, never, None), "")
    assert await anext(frames) == b""
    for beat in (15, 30):
        assert (await anext(frames), round(trio.current_time())) == (b": ping\n\n", beat)
    await frames.aclose()


async def test_followers_of_one_trail_share_each_read():
    reads, streams, received = [], Streams(WaitScope()), []

    async def read(position):
        reads.append(position)
        await trio.lowlevel.checkpoint()
        return EventPage([(position, "x")], position + 1, complete=position == 2)

    async def follow():
        source = EventSource("shared", 0, at_once, read)
        received.append(b"".join([frame async for frame in streams.frames(source, "")]))

    async with trio.open_nursery() as nursery:
        for _ in range(50):
            nursery.start_soon(follow)
    assert reads == [0, 1, 2]
    assert received == [b"id: 0\ndata: x\n\nid: 1\ndata: x\n\nid: 2\ndata: x\n\n"] * 50
