"""Attempts on other machines: workers that dial in, and Dask clusters."""

from ._frames import WORKER_PATH, Disconnected, decode_frames
from ._placed import place
from ._pools import Pools, open_pools
from ._seats import Host
from ._worker import run_worker

__all__ = [
    "WORKER_PATH",
    "Disconnected",
    "Host",
    "Pools",
    "decode_frames",
    "open_pools",
    "place",
    "run_worker",
]
