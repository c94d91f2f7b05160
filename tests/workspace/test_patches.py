import pytest

from miners.tree import FILE, Blob, changes_between, overlay
from skillbench.workspace.patches import BadPatch, as_text_patch, changes_of
from skillbench.workspace.trees import MAX_CHANGED_FILES, TooManyChanges

from helpers import Repo, tree_of

pytestmark = pytest.mark.quick

HUNK = "@@ -1 +1 @@\n-old\n+new\n"
BEFORE = {
    'café "x".txt': b"old\n",
    "dos.txt": b"one\r\ntwo\r\n",
    "logo.bin": b"\0\1",
    "from here é": b"moved\n",
    "gone": b"",
}
AFTER = {
    'café "x".txt': b"new",
    "dos.txt": b"one\r\n2\r\n",
    "logo.bin": b"\0\xff",
    "to/there": b"moved\n",
    "new\tfile": b"--- a/bystander\n",
}
BYSTANDER = {"bystander": Blob(FILE, "0" * 40, lambda: pytest.fail("it was read"))}


def test_gits_own_patch_applies_and_only_the_files_it_names_are_read(tmp_path):
    repo = Repo(tmp_path)
    repo.commit("Start", BEFORE)
    repo.commit("Change", dict.fromkeys(BEFORE) | AFTER)
    patch = repo.git("diff", "-M", "--binary", "HEAD~", "HEAD") + "\n\n"
    assert "rename from" in patch
    old = tree_of(BEFORE)
    assert overlay(old, changes_of(patch, old | BYSTANDER)) == tree_of(AFTER)


def test_a_patch_from_a_sha256_repository_applies(tmp_path):
    repo = Repo(tmp_path, "--object-format=sha256")
    repo.commit("Start", {"a": "old\n"})
    repo.commit("Change", {"a": "new\n"})
    patch = repo.git("diff", "--full-index", "HEAD~", "HEAD") + "\n"
    assert changes_of(patch, tree_of({"a": "old\n"}) | BYSTANDER) == tree_of({"a": "new\n"})


def test_our_own_patch_applies_and_only_the_files_it_names_are_read():
    old, new = tree_of(BEFORE), tree_of(AFTER)
    patch = as_text_patch(old, changes_between(old, new))
    assert overlay(old, changes_of(patch, old | BYSTANDER)) == new


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("app.py", "--- app.py\n+++ app.py\n"),
        ("src/app.py", "Here is the fix:\n--- old/src/app.py\n+++ new/src/app.py\n"),
        ("app.py", "--- a/app.py.orig\n+++ b/app.py\n"),
        ("app.py", "--- a/app.py 2020-01-01 00:00:00\n+++ b/app.py 2020-01-02 00:00:00\n"),
        ("x b/y", "diff --git a/x b/y b/x b/y\n--- a/x b/y\t\n+++ b/x b/y\t\n"),
    ],
)
def test_whatever_header_git_takes_will_do(path, header):
    assert changes_of(header + HUNK, tree_of({path: "old\n"})) == tree_of({path: "new\n"})


@pytest.mark.parametrize(
    ("patch", "complaint"),
    [
        ("--- /dev/null\n+++ b/app.py\n@@ -0,0 +1 @@\n+new\n", "already exists"),
        ("diff --git a/x b/y b/x b/y\nnew file mode 100644\n", "already exists"),
        (f"--- a/other.py\n+++ b/other.py\n{HUNK}", "No such file"),
        ("--- a/app.py\n+++ b/app.py\n@@ -1,3 +1,3 @@\n-old\n+new\n", "corrupt patch"),
        ("I could not fix it.", "No valid patches|unrecognized input"),
    ],
)
def test_a_patch_that_git_would_refuse_is_refused(patch, complaint):
    with pytest.raises(BadPatch, match=complaint):
        changes_of(patch, tree_of({"app.py": "old\n", "x b/y": "old\n"}))


def test_a_patch_of_too_many_files_is_refused():
    entries = (
        f"--- /dev/null\n+++ b/{n}\n@@ -0,0 +1 @@\n+x\n" for n in range(MAX_CHANGED_FILES + 1)
    )
    with pytest.raises(TooManyChanges, match="2,000 files"):
        changes_of("".join(entries), {})
