"""Keep an agent's changes exactly, so that they can be graded again. A patch is for people."""

import io
import tarfile
import zlib

from miners.tree import Blob, Changes, is_safe
from skillbench.errors import SkillbenchError

_MODE = "SKILLBENCH.mode"  # git's, or 0 for a deletion


def packed(changes: Changes) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for path, blob in changes.items():
            entry, data = tarfile.TarInfo(path), blob.read() if blob else b""
            entry.size, entry.pax_headers = len(data), {_MODE: f"{blob.mode if blob else 0:o}"}
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def unpacked(data: bytes, name: str) -> Changes:
    changes: dict[str, Blob | None] = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            for entry in archive:
                file, mode = archive.extractfile(entry), int(entry.pax_headers[_MODE], 8)
                if file is None or not is_safe(entry.name):
                    raise ValueError(entry.name)
                changes[entry.name] = Blob.of(file.read(), mode) if mode else None
    except (tarfile.TarError, zlib.error, EOFError, KeyError, ValueError) as error:
        raise SkillbenchError(f"{name} is damaged. Restore it, or run that task again.") from error
    return changes
