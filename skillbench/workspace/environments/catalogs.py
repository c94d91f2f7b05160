"""Compile gettext catalogs, which projects commit as .po files and load as .mo."""

from functools import lru_cache

import polib

from miners.tree import Blob, Tree


def compiled_catalogs(tree: Tree) -> Tree:
    """The gettext .mo files that `tree` lacks, made from its .po files."""
    sources = {
        path.removesuffix(".po") + ".mo": blob for path, blob in tree.items() if _is_catalog(path)
    }
    compiled = {path: _compile(blob) for path, blob in sources.items() if path not in tree}
    return {path: blob for path, blob in compiled.items() if blob}


def _is_catalog(path: str) -> bool:
    return path.endswith(".po") and "/LC_MESSAGES/" in path and not path.startswith("doc")


@lru_cache(maxsize=1024)
def _compile(source: Blob) -> Blob | None:
    try:
        encoding = polib.detect_encoding(source.text() + "\n")
        # The line end keeps polib from taking the text for a file's name.
        catalog = polib.pofile(source.read().decode(encoding) + "\n", encoding=encoding)
        return Blob.of(catalog.to_binary())
    except (OSError, ValueError, LookupError):
        return None
