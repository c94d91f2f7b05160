"""JavaScript projects: their package managers, workspaces, builds and test scripts."""

import pytest

from miners.manifests import BrokenFile, require_sound

from helpers import tree_of


@pytest.mark.quick
@pytest.mark.parametrize(
    ("path", "sound", "broken"),
    [
        ("web/package.json", "\ufeff{}", '{"a": 1,}'),
        ("Pipfile.lock", "{}", "[]"),
        ("pnpm-lock.yaml", "a: 1\n---\nb: 2", "a: [1"),
        ("uv.lock", "a = 1", "<<<<<<< HEAD"),
    ],
)
def test_a_broken_file_is_named(path, sound, broken):
    require_sound(tree_of({path: sound}), [path, "absent.json"])
    with pytest.raises(BrokenFile, match=f"^{path} is broken: "):
        require_sound(tree_of({path: broken}), [path])
