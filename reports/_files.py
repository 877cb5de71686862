"""Writes files so that a reader, or a kill, never meets half of one."""

import os
import tempfile
import uuid
from pathlib import Path


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    unfinished = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        unfinished.write_bytes(data)
        os.replace(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)


def check_writable(folder: Path) -> str:
    """What stands in the way of writing into `folder`, if anything; best known before a run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except FileExistsError:
        return f"cannot write the report into {folder}: it is a file. Name a folder with --out"
    except OSError as error:
        return f"cannot write the report into {folder}: {error.strerror}. Choose another with --out"
    return ""
