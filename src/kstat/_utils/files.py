"""Replace a file only once the new one is complete."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """The file behind any symbolic link gets the new content, and keeps its permissions."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {target.parent}")
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    mode = target.stat().st_mode & 0o777 if target.exists() else 0o666
    nameless = None
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        # Such a file has no name until it is linked, so not even a kill leaves it behind.
        with contextlib.suppress(OSError):  # not every file system has them
            nameless = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, mode)
    try:
        named = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        with open(os.open(draft, named, mode) if nameless is None else nameless, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if (
                nameless is not None
            ):  # given a folder's descriptor, `link` follows the symbolic link
                os.link(f"/proc/self/fd/{nameless}", draft, src_dir_fd=nameless)
        if target.exists():
            shutil.copymode(target, draft)  # which the umask may have narrowed
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
