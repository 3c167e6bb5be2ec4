from tests.nodes.conftest import mock

__all__ = ["mock"]
