"""A terminal ends a path. Each message that it takes is a result of the run."""

from pathlib import Path

import attrs

import yukta


@attrs.frozen
class ArchiveOptions:
    folder: str = yukta.option(doc="Where the files go")


# The call key names the file, so a repeated call only writes the same file again.
@yukta.terminal("ARCHIVE", options=ArchiveOptions, effect="repeatable")
def archive(message: yukta.Message, options: ArchiveOptions, context: yukta.Context) -> None:
    """Saves each payload as a JSON file."""
    path = Path(options.folder, f"{context.call_key}.json")
    path.write_bytes(yukta.encode_json(message.payload))
    context.log(f"Saved {path}")
