"""Programs that tests drive, and that a machine may lack."""

import os
import shutil

import pytest


def lacking(reason):
    """Skip the test or, under CI, where everything is installed, fail it."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(*candidates):
    """The path of the first of these names or paths that can be run."""
    found = next(filter(None, map(shutil.which, candidates)), None)
    return found or lacking(f"{candidates[-1]} is not installed")
