"""A wheel in an environment of its own has only what the package declares and ships."""

import os
import re
import subprocess
import sys
import zipfile

import httpx
import pytest

from tests.support.programs import program
from tests.support.server import ROOT

GREETING = ROOT / "contrib/examples/greeting.json"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")

    def uv(*arguments):
        command = [program(ROOT / ".tools/bin/uv", "uv"), "--quiet", *arguments]
        subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)

    uv("build", "--wheel", "--out-dir", folder)
    uv("export", "--frozen", "--no-emit-project", "--no-hashes", "-o", folder / "pins.txt")
    uv("venv", "--python", sys.executable, folder / "venv")
    pinned = ("--python", folder / "venv", "--constraints", folder / "pins.txt")
    uv("pip", "install", *pinned, *folder.glob("*.whl"))
    return folder


def outside_the_checkout(installed, *arguments):
    return {
        "args": [installed / "venv/bin/yukta", *arguments],
        "cwd": installed,
        "env": {"PATH": os.defpath},
        "text": True,
    }


def test_the_wheel_holds_every_file_of_the_package(installed):
    source = ROOT / "src"
    files = {path for path in (source / "yukta").rglob("*") if path.is_file()}
    names = {str(path.relative_to(source)) for path in files if path.suffix != ".pyc"}
    with zipfile.ZipFile(*installed.glob("*.whl")) as wheel:
        assert names <= set(wheel.namelist())


def test_it_runs_a_workflow(installed):
    command = outside_the_checkout(installed, "run", GREETING, "--payload", '{"name": "Ada"}')
    assert subprocess.check_output(**command) == '{"greeting":"Hello, Ada"}\n'


def test_it_serves_and_its_own_command_line_reaches_it(installed):
    serve = outside_the_checkout(installed, "serve", "--port=0", "--data-dir=d", "--load", GREETING)
    with subprocess.Popen(**serve, stderr=subprocess.PIPE) as server:
        try:
            url = next(line for line in server.stderr if "listening on" in line).split()[-1]
            start = ("workflow", "start", "greetings", "greet", "--payload", '{"name": "Ada"}')
            client = outside_the_checkout(installed, "--url", url, *start, "--wait")
            assert subprocess.check_output(**client).endswith('{"greeting":"Hello, Ada"}\n')
            for path in ("/v3/api-docs", "/schema/session.json", "/actuator/prometheus"):
                assert httpx.get(url + path, trust_env=False).status_code == 200
            page = httpx.get(
                f"{url}/sessions/greetings/workflow/greet", trust_env=False, timeout=60
            )
            assert 'data-node="map"' in page.text
            for path in ("/", *re.findall(r'"(/assets/.*?)"', page.text)):
                assert httpx.get(url + path, trust_env=False).status_code == 200
        finally:
            server.terminate()
    assert server.returncode == 0
