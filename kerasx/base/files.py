"""Writes files whole or not at all."""

import os
import stat
import uuid
from pathlib import Path


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    """Saves by a rename, so that `path` is never half written, and keeps its mode and owner.

    A pipe, a device or a file of several names is written through, since a rename would cut it off.
    """
    old = os.stat(path) if os.path.exists(path) else None
    if old is not None and (not stat.S_ISREG(old.st_mode) or old.st_nlink > 1):
        Path(path).write_bytes(content)
        return
    target = Path(path).resolve()
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        try:
            draft.touch(0o666 if old is None else 0o600)
            draft.write_bytes(content)
            if old is not None:
                if (draft.stat().st_uid, draft.stat().st_gid) != (old.st_uid, old.st_gid):
                    # Only root may give a file away. Its group decides who else can read it.
                    os.chown(draft, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
                draft.chmod(stat.S_IMODE(old.st_mode))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        # The error should name the path that was asked for, and not the temporary file.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
