"""Writes files whole or not at all."""

import os
import uuid
from pathlib import Path


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    """Saves by a rename, so that `path` is never half written."""
    target = Path(path).resolve()
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        try:
            draft.write_bytes(content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        # The error should name the path that was asked for, and not the temporary file.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
