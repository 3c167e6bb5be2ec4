"""Node types that check downloads: one reads the disk, and one only computes."""

import hashlib
from pathlib import Path
from typing import Literal

import attrs

import yukta

_CHUNK = 2**20


@attrs.frozen(kw_only=True)
class ChecksumOptions:
    folder: str = yukta.option(doc="Where the files are, relative to the session's `projectPath`")
    path: yukta.Text = yukta.option(doc="The file within that folder")
    algorithm: Literal["sha256", "sha512"] = yukta.option("sha256", doc="The hash function")


# A plain `def` with an effect runs on a thread, so it may block. Reading twice does no harm.
@yukta.processor("CHECKSUM", options=ChecksumOptions, effect="repeatable", concurrency=4)
def checksum(message: yukta.Message, options: ChecksumOptions, context: yukta.Context) -> str:
    """Emits the checksum of a file, in hexadecimal."""
    name = options.path.fill_text(message, context)
    folder = Path(context.project_path or "", options.folder).resolve()
    path = (folder / name).resolve()
    if not path.is_relative_to(folder):
        raise yukta.BadInput(f"{name!r} is outside the folder")
    digest = hashlib.new(options.algorithm)
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
            context.heartbeat()
    return digest.hexdigest()


@attrs.frozen(kw_only=True)
class MatchOptions:
    expected: yukta.Expression = yukta.option(doc="The published checksum")
    actual: yukta.Expression = yukta.option(doc="The computed one")


@yukta.processor("CHECKSUM_MATCH", options=MatchOptions, effect="none", ports=("intact", "corrupt"))
def checksum_match(
    message: yukta.Message, options: MatchOptions, context: yukta.Context
) -> yukta.Output:
    """Sends a message to `intact` if two checksums are equal but for case, or else to `corrupt`."""
    expected = options.expected.evaluate(message, context)
    actual = options.actual.evaluate(message, context)
    if not (isinstance(expected, str) and isinstance(actual, str)):
        raise yukta.BadInput("A checksum must be text")
    return yukta.Output(port="intact" if expected.lower() == actual.lower() else "corrupt")
