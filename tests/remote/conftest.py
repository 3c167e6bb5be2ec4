import pytest

from contrib.pools import DaskScheduler
from tests.remote.rig import Marks, Rig


@pytest.fixture
def marks(tmp_path):
    return Marks(tmp_path)


@pytest.fixture(scope="package")
def scheduler(tmp_path_factory):
    with DaskScheduler(tmp_path_factory.mktemp("dask")) as scheduler:
        yield scheduler


@pytest.fixture(scope="package")
def rig(tmp_path_factory, scheduler):
    flags = (f"--clusters.dask={scheduler.address}", "--var.colour=red", "--process.allow-any=true")
    with Rig(tmp_path_factory.mktemp("rig"), *flags) as rig:
        yield rig
