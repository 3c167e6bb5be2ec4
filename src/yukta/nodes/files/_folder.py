"""Files inside one folder. Everything here blocks, so it is called on a thread."""

import fcntl
import os
import stat
from pathlib import Path

from yukta.model import BadInput, new_id


def confine(base: Path, path: str, data_dir: Path) -> Path:
    """Where `path` really leads from `base`, provided that is inside it and not Yukta's own."""
    if "\0" in path:
        raise BadInput(f"The path {path!r} has a NUL character")
    root = Path(os.path.realpath(base))
    target = Path(os.path.realpath(root / path))
    if not target.is_relative_to(root):
        raise BadInput(f"The path '{path}' leads outside baseDir ({root})")
    if target.is_relative_to(os.path.realpath(data_dir)):
        raise BadInput(f"The path '{path}' leads into Yukta's own data folder")
    if target.exists() and not target.is_file():
        raise BadInput(f"{target} is not a regular file")
    return target


def without_links(path: str, flags: int) -> int:
    """An `opener` that fails if the file has become a symbolic link since it was checked."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o666)


def replace_file(target: Path, content: bytes) -> None:
    """Readers, and a machine that crashes, see the whole old file or the whole new one."""
    _make_folder(target.parent)
    draft = target.with_name(f".yukta-{new_id()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    _sync_folder(target.parent)


def append_to_file(target: Path, content: bytes, *, on_a_new_line: bool = False) -> None:
    """Adds all of `content` or none, and never mixes it with what other runs add.

    Raises `BlockingIOError`, having added nothing, if someone else holds the file's lock.
    """
    _make_folder(target.parent)
    with open(target, "a+b" if on_a_new_line else "ab", buffering=0, opener=without_links) as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        size = file.seek(0, os.SEEK_END)
        if on_a_new_line and size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            content = b"\n" + content
        try:
            while content:
                content = content[file.write(content) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(size)
            raise
    if size == 0:
        _sync_folder(target.parent)


def wait_for_lock(target: Path) -> None:
    """Returns once nobody holds the file's lock. It writes nothing, so it may be abandoned."""
    with open(target, "ab", opener=_existing) as file:
        fcntl.flock(file, fcntl.LOCK_EX)


def _existing(path: str, flags: int) -> int:
    return without_links(path, flags & ~os.O_CREAT)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    """A new name is on the disk only once its folder is."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
