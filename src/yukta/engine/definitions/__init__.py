"""Sessions, versions and compiled graphs."""

from ._catalogue import Applied, Catalogue, Prepared

__all__ = ["Applied", "Catalogue", "Prepared"]
