"""The commands that need no server, besides `run`, and what all commands share."""

import hashlib
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

from tests.support.workflows import chain, node, session
from yukta.cli import main
from yukta.settings import load_settings

FAULTY = """\
nodes:
  - {nodeId: in, type: API_TRIGGER}
  - nodeId: keep
    type: FILTR
  - {nodeId: out, type: CONSOLE_TERMINAL}
edges:
  - {source: in, target: keep}
  - {source: keep, target: out}
  - {source: keep, target: gone}
"""
PLUGIN = """
import yukta

@yukta.processor("{name}", effect="none")
def double(message, options, context):
    return message.payload["n"] * 2
"""


def all_commands(command=main, path=()):
    yield path, command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from all_commands(command.get_command(None, name), (*path, name))


def modules_loaded_by(code):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_every_problem_of_every_file_is_listed_with_its_place(yukta, saved):
    Path("faulty.yaml").write_text(FAULTY)
    Path("broken.json").write_text('{\n  "nodes": [1,?]\n}')
    ran = yukta("validate", "faulty.yaml", "broken.json", saved(chain()), "absent.json")
    places = ["faulty.yaml:4:5:", "faulty.yaml:9:20:", "broken.json:2:15:", "flow.json:"]
    assert [row[0] for row in ran.rows] == [*places, "absent.json:"]
    assert "did you mean 'FILTER'?" in ran.out
    assert (ran.code, ran.err) == (
        1,
        "error: 4 problems in faulty.yaml, broken.json, absent.json\n",
    )


def test_a_warning_has_a_place_and_does_not_fail(yukta, saved):
    workflow = chain(node("batch", "AGGREGATE", size=2, engine={"elementTimeoutMs": 5}))
    (verdict,) = yukta("validate", saved(workflow), "-o", "json").json
    assert (verdict["valid"], verdict["problems"]) == (True, [])
    assert verdict["warnings"][0]["path"].startswith("flow.json:")


@pytest.mark.parametrize(
    ("file", "argument"),
    [("by_name.py", "by_name"), ("a/by-path.py", "a/by-path.py"), ("json.py", "json.py")],
)
def test_a_plugin_is_a_module_name_or_a_path(yukta, saved, file, argument):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(PLUGIN.format(name="DOUBLE"))
    flow = saved(chain(node("double", "DOUBLE")))
    twice = ["--plugin", argument] * 2
    assert yukta("run", flow, *twice, "--payload", '{"n": 21}').out == "42\n"


def test_a_plugin_that_fails_to_load_is_shown_with_its_line(yukta, saved):
    Path("faulty_plugin.py").write_text("\n1 / 0\n")
    ran = yukta("validate", saved(chain()), "--plugin", "faulty_plugin.py")
    assert ran.code == 1
    assert "ZeroDivisionError" in ran.err
    assert ran.err.endswith("faulty_plugin.py, line 2)\n")


def test_an_installed_plugin_is_found_by_an_embedded_engine():
    Path("doubling.py").write_text(PLUGIN.format(name="INSTALLED"))
    (metadata := Path("doubling-1.dist-info")).mkdir()
    (metadata / "METADATA").write_text("Name: doubling\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[yukta.plugins]\ndoubling = doubling\n")
    script = f"""
import trio, yukta
async def main():
    async with yukta.open_engine(None) as engine:
        await engine.apply({session(chain(node("double", "INSTALLED")))})
        print((await (await engine.start("test", "main", {{"n": 4}})).wait()).results)
trio.run(main)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[8]\n"


def test_a_new_key_comes_with_a_setting_that_holds_only_its_hash(yukta):
    out = yukta("key", "new", 'a "bot" é', "--role", "operator", "--session", "orders").out
    key, setting = out.split("\n\n")[1], out[out.index("[[api-keys]]") :]
    (loaded,) = load_settings(tomllib.loads(setting), environ={}).api_keys
    assert (loaded.name, loaded.role, loaded.sessions) == ('a "bot" é', "OPERATOR", ("orders",))
    assert loaded.key == f"sha256:{hashlib.sha256(key.encode()).hexdigest()}"


def test_a_backup_is_refused_without_a_file_store(yukta):
    assert "There is no store in" in yukta("backup", "copy.db").err
    assert "pg_dump" in yukta("backup", "copy.db", "--database-url=postgresql:///none").err


def test_serve_refuses_files_that_would_replace_each_other(yukta, saved):
    saved(session(chain()), "a.json"), saved(session(chain()), "b.json"), saved({}, "payload.json")
    ran = yukta("serve", "--port", "0", "--load", ".")
    assert ran.code == 1
    assert "a.json and b.json are both the session test" in ran.err


def test_every_command_has_help(yukta):
    for path, command in all_commands():
        assert command.help, path
        assert yukta(*path, "--help").out.startswith(f"Usage: {' '.join(['yukta', *path])} ")


def test_a_mistyped_command_gets_a_suggestion(yukta):
    assert yukta("workflow", "strat") == (
        2,
        "",
        "error: There is no command 'strat'; did you mean 'start'?\nTry 'yukta workflow --help'.\n",
    )


def test_help_loads_nothing_heavy():
    loaded = modules_loaded_by("from yukta.cli import main; main(['--help'])")
    assert loaded.isdisjoint({"trio", "rich", "httpx", "msgspec", "yukta.model"})


def test_the_client_and_its_commands_do_not_load_the_engine():
    loaded = modules_loaded_by("import yukta; yukta.Client; import yukta.cli._workflow")
    assert loaded.isdisjoint({"yukta.engine", "yukta.expressions", "sqlalchemy", "httpx2"})
