"""The control room: pages that read through the service, and act through the REST API."""

from ._site import add_web

__all__ = ["add_web"]
