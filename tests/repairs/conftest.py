from tests.ai.conftest import mock, timed_model, tools
from tests.durability.conftest import boot

__all__ = ["boot", "mock", "timed_model", "tools"]
