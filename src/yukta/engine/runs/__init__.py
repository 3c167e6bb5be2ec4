"""One run's nursery and its end, and the runs that are in this process."""

from ._admission import Admission
from ._allocation import Limits
from ._directory import Directory
from ._launcher import Launcher, shutdown_grace
from ._parker import Parker
from ._run import Environment, Run, RunDirectory

__all__ = [
    "Admission",
    "Directory",
    "Environment",
    "Launcher",
    "Limits",
    "Parker",
    "Run",
    "RunDirectory",
    "shutdown_grace",
]
