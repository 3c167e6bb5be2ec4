"""Tools for testing workflows and plugins."""

from ._clock import VirtualClock
from ._tests import WorkflowTest, check_workflow, find_tests, load_tests
from ._trial import Trial

__all__ = ["Trial", "VirtualClock", "WorkflowTest", "check_workflow", "find_tests", "load_tests"]
