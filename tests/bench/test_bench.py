import ast
from pathlib import Path
from xml.etree import ElementTree

import attrs
import pytest

from contrib.bench._measure import Result, measure_row
from contrib.bench._publish import BEGIN, END, publish, unfit_rows
from contrib.bench._report import as_json
from contrib.bench._rows import ROWS
from contrib.bench.contenders._workload import Job, WrongResult, payload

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


@pytest.mark.parametrize(("name", "count"), [("model-calls", 10), ("rest-batch", 10)])
def test_a_small_row_is_measured_in_process_and_over_rest(name, count, tmp_path):
    row = attrs.evolve(BY_NAME[name], arguments={**BY_NAME[name].arguments, "count": count})
    [result] = measure_row(row, [row.ours], 1, tmp_path, print).values()
    assert result.failed is None
    assert result.median(row.targets[0].figure) > 0


def test_a_missing_result_voids_the_measurement():
    with pytest.raises(WrongResult):
        Job(2).finish([payload(1), payload(1)], steps=1)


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
    rows["waiting"]["busy % before"] = 80
    assert unfit_rows(rows) == ["rest", "waiting"]


def test_the_manual_has_a_place_for_the_figures():
    text = (ROOT / "docs/performance.md").read_text()
    assert text.index(BEGIN) < text.index(END)
