"""A worker's message disconnects it, or gives frames that mean the same when they are sent on."""

from yukta.engine.node import explain, kinds_of
from yukta.remote._frames import Answer, AttemptEnded, Disconnected, decode_frames, encode_frame

PAGES = ["deployment.md"]


def check(data: bytes) -> None:
    try:
        frames = decode_frames(data)
    except Disconnected:
        return
    for frame in frames:
        [again] = decode_frames(line := encode_frame(frame))
        assert type(again) is type(frame)
        assert len(encode_frame(again)) == len(line)  # Sets have no order.
        if isinstance(frame, AttemptEnded) and frame.outcome:
            frame.outcome.unpacked()
        if isinstance(frame, AttemptEnded | Answer) and frame.fault:
            error = frame.fault.error()
            assert kinds_of(error)
            explain(error)
