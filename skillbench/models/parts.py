"""A split GGUF: llama.cpp is given the first part, and finds the others beside it by name."""

import re
from pathlib import Path, PurePosixPath

_PART = re.compile(r"-(?!0{5})([0-9]{5})-of-(?!0{5})([0-9]{5})\.gguf\Z")


def first(name: str) -> str:
    """The first part's name, given any part's. A whole file is its own only part."""
    return _PART.sub(r"-00001-of-\2.gguf", name)


def names(name: str) -> list[str]:
    if not (found := _PART.search(name)):
        return [name]
    prefix, count = name[: found.start()], found[2]
    return [f"{prefix}-{number:05}-of-{count}.gguf" for number in range(1, int(count) + 1)]


def paths(path: Path) -> list[Path]:
    return [path.with_name(name) for name in names(path.name)]


def stem(name: str) -> str:
    """With no folder, part number or suffix."""
    return _PART.sub("", PurePosixPath(name).name).removesuffix(".gguf")
