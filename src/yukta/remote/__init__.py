"""Attempts on other machines: workers that dial in, and Dask clusters."""

from ._frames import WORKER_PATH, Disconnected, decode_frames
from ._pools import Pools, open_pools
from ._stand_in import place
from ._worker import run_worker

__all__ = [
    "WORKER_PATH",
    "Disconnected",
    "Pools",
    "decode_frames",
    "open_pools",
    "place",
    "run_worker",
]
