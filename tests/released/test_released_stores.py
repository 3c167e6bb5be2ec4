"""Today's code opens the stores that releases made, and finishes all that is in them.

`cases.py` says what they hold, and `make.py` pins those of a new release.
"""

import json
import lzma
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pytest
import trio
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.released.cases import CASES
from tests.released.user import ENDED, User, like
from tests.released.world import BOOTS, HELD, Call, ShiftedClock, Shop, open_engine
from tests.support.postgres import execute
from yukta.settings import load_settings
from yukta.store import backend_for
from yukta.store._schema import metadata

HERE = Path(__file__).parent

MANIFESTS = {
    str(path.parent.relative_to(HERE)): json.loads(path.read_text())["cases"]
    for path in sorted(HERE.glob("*/*/manifest.json"))
}


@dataclass
class Trial:
    """What came of one case."""

    runs: list
    old_calls: list
    old_view: dict
    calls: list = field(default_factory=list)
    early_calls: list = field(default_factory=list)  # Those of the boot `after`.
    view: dict = None  # Before any command.
    last_view: dict = None
    error: BaseException = None


def load(store, tmp_path, request):
    """Put the store in place, with the release's own tables, and give the settings that name it."""
    content = lzma.decompress((HERE / store / "store.xz").read_bytes())
    if store.endswith("sqlite"):
        (tmp_path / "yukta.db").write_bytes(content)
        return {"data-dir": str(tmp_path)}
    postgres = request.getfixturevalue("postgres")
    if not postgres.running:
        postgres.start()
    execute(url := postgres.new_database(), content)
    return {"database-url": url}


async def attend(boot, user, trial):
    """A case that fails or is stuck keeps its error, and leaves the others to go on."""
    try:
        if boot == "after":
            trial.view = await user.read_back()
        await user.act(CASES[user.name], boot)
        if boot == "later":
            trial.last_view = await user.read_back()
    except (Exception, pytest.fail.Exception) as error:
        trial.error = trial.error or error


async def serve(boot, settings, shop, trials):
    async with open_engine(settings, shop) as engine, trio.open_nursery() as nursery:
        for name, trial in trials.items():
            user = User(engine, shop, name, trial.runs, trial.old_calls)
            nursery.start_soon(attend, boot, user, trial)
    for name, trial in trials.items():
        trial.calls = [call for call in shop.calls if call.case == name]
        if boot == "after":
            trial.early_calls = trial.calls


@pytest.fixture(scope="module")
def trials_of(request, tmp_path_factory):
    """Each store is played through once, with all its cases side by side."""

    @cache
    def play(store):
        views = json.loads(lzma.decompress((HERE / store / "shown.json.xz").read_bytes()))
        trials = {
            name: Trial([*kept["runs"]], [Call(*call) for call in kept["calls"]], views[name])
            for name, kept in MANIFESTS[store].items()
        }
        try:
            settings = load(store, tmp_path_factory.mktemp("released"), request)
            with Shop("new") as shop:
                for boot in ("after", "later"):
                    trio.run(serve, boot, settings, shop, trials, clock=ShiftedClock(BOOTS[boot]))
        except Exception as error:
            for trial in trials.values():
                trial.error = error
        return trials

    return play


every_case = pytest.mark.parametrize(
    ("store", "name"), [(store, name) for store, names in MANIFESTS.items() for name in names]
)


@every_case
def test_it_ends_right_and_repeats_no_call_that_succeeded(trials_of, store, name):
    trial, case = trials_of(store)[name], CASES[name]
    if trial.error:
        raise trial.error
    assert {run["row"]["status"] for run in trial.last_view["runs"].values()} <= ENDED
    assert Counter(call.path for call in trial.calls) == Counter(case.calls)
    if not hasattr(case, "after"):
        assert trial.early_calls == [], "A wait or a pause was cut short"

    last_tries = {call.path: call for call in trial.old_calls}
    old_keys = {call.key for call in trial.old_calls} - {None}  # A model is sent no key.
    for call in trial.calls:
        old = last_tries.get(call.path)
        if old is None:
            assert call.key not in old_keys, f"{call} took another call's key"
        else:
            assert old.status != 200, f"{old} was made again"
            assert call.key == old.key or (case.renews_keys and old.status != HELD)


@every_case
def test_it_reads_as_the_release_showed_it(trials_of, store, name):
    trial = trials_of(store)[name]
    if trial.view is None:
        raise trial.error
    old, new = dict(trial.old_view), dict(trial.view)
    old_runs, new_runs = old.pop("runs"), new.pop("runs")
    for wait in old["approvals"]:
        if old_runs[wait["executionId"]]["snapshot"].get("paused"):
            del wait["expiresAt"]  # It moves on for as long as the pause lasts.
    was_queued = {run for run, shown in old_runs.items() if shown["row"]["status"] == "QUEUED"}
    new["approvals"] = [wait for wait in new["approvals"] if wait["executionId"] not in was_queued]
    assert like(old, new) == old
    # A run that goes on may have started a child already.
    listed = [run for run in new_runs if run in old_runs or not is_child(new_runs[run])]
    assert listed == list(old_runs)
    for run, shown in old_runs.items():
        found = new_runs[run]
        if shown["row"]["status"] not in ENDED:
            shown, found = beginning_of(shown, shown), beginning_of(found, shown)
        assert like(shown, found) == shown


@pytest.mark.parametrize("store", MANIFESTS)
def test_the_migrations_make_the_tables_of_a_new_store(store, tmp_path, request):
    settings = load_settings(load(store, tmp_path, request), environ={})
    with closing(backend_for(settings)) as backend:
        backend.open()
        with backend.engine.connect() as connection:
            assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def is_child(run):
    return run["row"].get("parentExecutionId") is not None


def beginning_of(run, earlier):
    """What stays true of a run that goes on: its identity, and its lists as far as they went."""
    lists = {key: run[key][: len(old)] for key, old in earlier.items() if isinstance(old, list)}
    fixed = ("executionId", "workflowId", "startTime", "definitionVersion")
    links = ("parentExecutionId", "continuedFrom")
    return lists | {key: run["snapshot"].get(key) for key in (*fixed, *links)}
