"""A supervisor's rule file is read, or refused with a line and a column for each problem."""

import re
from pathlib import Path
from tempfile import NamedTemporaryFile

from yukta.model import Invalid, encode_json
from yukta.supervisors._rule_file import read_rules

from ._samples import SETTINGS

PAGES = ["supervisors.md"]


def check(data: bytes) -> None:
    with NamedTemporaryFile(suffix=".json" if data.startswith(b"{") else ".yaml") as file:
        file.write(data)
        file.flush()
        try:
            encode_json([rule.id for rule in read_rules(Path(file.name), SETTINGS)])
            return
        except Invalid as refusal:
            problems = refusal.problems
    encode_json(problems)
    assert all(re.search(r":\d+:\d+$", problem.path) for problem in problems)
