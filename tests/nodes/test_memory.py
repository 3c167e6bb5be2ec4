import json
import subprocess
import sys
from hashlib import sha256
from pathlib import Path


def peak_memory_for(count, folder):
    content = "".join(f"line {n:07} of a file that is read as a stream\n" for n in range(count))
    folder.mkdir()
    (folder / "lines").write_text(content)
    command = [sys.executable, "-m", "tests.nodes.slow_sink", folder]
    report = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    assert (report["lines"], report["digest"]) == (count, sha256(content.encode()).hexdigest())
    return report["peak"]


def test_a_million_lines_pass_a_slow_sink_in_the_memory_of_a_hundred_thousand(tmp_path):
    small = peak_memory_for(100_000, tmp_path / "small")
    assert peak_memory_for(1_000_000, tmp_path / "large") < 1.15 * small
