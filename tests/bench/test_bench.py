import ast
from pathlib import Path
from xml.etree import ElementTree

import attrs
import pytest
import trio

import yukta
from contrib.bench._measure import Result, measure_row
from contrib.bench._publish import BEGIN, END, publish, unfit_rows
from contrib.bench._report import as_json
from contrib.bench._rows import ROWS
from contrib.bench.contenders._http import runs_over_http
from contrib.bench.contenders._processes import slow_mock
from contrib.bench.contenders._workload import Job, WrongResult, payload
from contrib.bench.contenders._yukta_copies import copy_id, multiply_runs
from contrib.bench.contenders._yukta_session import SESSION, WORKFLOWS, session

ROOT = Path(__file__).parents[2]
BY_NAME = {row.name: row for row in ROWS}


def measured(row, ours, others=(10, 20, 30)):
    results = {
        contender: Result(
            samples={
                target.figure: list(ours if contender is row.ours else others)
                for target in row.targets
            }
        )
        for contender in row.contenders
    }
    return {**as_json(row, results), "busy % before": 0}


def test_every_contender_has_the_workload_of_its_rows():
    for row in ROWS:
        for contender in row.contenders:
            source = ROOT / "contrib/bench/contenders" / f"_{contender.module}.py"
            names = [getattr(node, "name", None) for node in ast.parse(source.read_text()).body]
            assert row.workload in names, (row.name, contender.name)


@pytest.mark.parametrize(
    ("name", "count"), [("model-calls", 10), ("rest-batch", 10), ("keyed-queue", 50)]
)
def test_a_small_row_is_measured_in_process_and_over_rest(name, count, tmp_path):
    row = attrs.evolve(BY_NAME[name], arguments={**BY_NAME[name].arguments, "count": count})
    [result] = measure_row(row, [row.ours], 1, tmp_path, print).values()
    assert result.failed is None
    assert result.median(row.targets[0].figure) > 0


def test_a_missing_result_voids_the_measurement():
    with pytest.raises(WrongResult):
        Job(2).finish([payload(1), payload(1)], steps=1)


def test_a_wrong_answer_over_http_voids_the_measurement(monkeypatch):
    monkeypatch.chdir(ROOT)
    with slow_mock(delay=0) as port, pytest.raises(WrongResult, match=r"'n': 5.* but got .*'n': 1"):
        runs_over_http(port, connections=1)


async def test_a_copy_of_a_waiting_run_is_a_run_of_its_own(tmp_path):
    async with yukta.open_engine(tmp_path) as engine:
        await engine.apply(session({"approval": WORKFLOWS["approval"]}))
        original = await engine.start(SESSION, "approval", payload(7))
        while not await engine.approvals(SESSION):  # noqa: ASYNC110
            await trio.sleep(0.01)
    multiply_runs(tmp_path / "yukta.db", times=3)
    async with yukta.open_engine(tmp_path) as engine:
        approve = yukta.commands.SignalNode("n1", "go", "approve")
        outcome = await (await engine.command(copy_id(original.id, 2), approve)).wait()
        waiting = {approval.execution_id for approval in await engine.approvals(SESSION)}
    assert (outcome.status, outcome.results) == ("SUCCESS", [payload(7)])
    assert waiting == {original.id, copy_id(original.id, 1)}


def test_publishing_replaces_only_the_figures_and_shows_a_miss(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(f"before\n{BEGIN}\nstale\n{END}\nafter\n")
    rows = {row.name: measured(row, ours=[40, 50, 60]) for row in ROWS}
    publish({"time": "2027-03-04T08:00", "machine": {"cores": 2}, "rows": rows}, page)
    text = page.read_text()
    assert (text[:7], text[-6:], "stale" in text) == ("before\n", "after\n", False)
    assert "| 50 (40-60) | 2.5x | ≥ 5x: **missed** | DBOS on PostgreSQL: 20 (10-30)<br>" in text
    assert "Bytewax" in ElementTree.parse(page.with_suffix(".svg")).getroot().itertext()


def test_a_row_that_is_missing_or_was_measured_under_load_is_not_published():
    rows = {row.name: measured(row, ours=[1]) for row in ROWS}
    del rows["rest"]
    rows["parked"]["busy % before"] = 80
    assert unfit_rows(rows) == ["rest", "parked"]


def test_the_manual_has_a_place_for_the_figures():
    text = (ROOT / "docs/performance.md").read_text()
    assert text.index(BEGIN) < text.index(END)
