"""Rebuild a task's trees from the commits that it names."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import lru_cache

from miners import inline
from miners.doctests import with_doctests_of
from miners.history import History
from miners.layout import Layout, Role
from miners.revert import undo
from miners.support import Support
from miners.tree import Blob, Changes, Tree, changes_between, overlay, take
from skillbench.errors import SkillbenchError
from skillbench.outline import split_lines
from skillbench.storage import digest
from skillbench.tasks.task import Kind, MinedTask, Mode, Mutation, Origin, Splice
from skillbench.workspace.patches import BadPatch, changes_of
from skillbench.workspace.trees import TooManyChanges, contents


@dataclass(frozen=True)
class Trees:
    """The versions of the project that one task needs."""

    before: Tree  # with the commit's tests, and without its change to the source
    after: Tree  # with both
    parent: Tree  # the commit's parent, as it was
    untested: Tree  # `before`, without the tests that ask for the change
    visible: Tree  # what an agent starts from
    fix: Changes  # from `before` to `after`
    layout: Layout
    given: frozenset[str]  # the tests' files that lie among the source and docs

    def is_the_tests(self, path: str) -> bool:
        return path in self.given or self.layout.role(path) is Role.TEST

    @classmethod
    def of(cls, history: History, task: MinedTask) -> "Trees":
        return cls.build(history, task.origin, task.kind, task.mode)

    @classmethod
    def build(
        cls, history: History, origin: Origin, kind: Kind = "fix", mode: Mode = "tests"
    ) -> "Trees":
        if origin.mutation:
            return sound_trees(history, origin.commit).with_fault(origin.mutation)
        parent, commit = history.tree(origin.parent), history.tree(origin.commit)
        commit = _patched(commit, origin) if origin.patch else commit
        today = history.tree(origin.base) if origin.base else commit
        layout = Layout(today)
        undone = undo(today, parent, commit, origin.source, origin.docs, origin.renamed)
        after, parent = (_without(tree, layout, Role.BENCH) for tree in (today, parent))
        given = frozenset(origin.given).union(Support(after, layout).among(undone))
        before = overlay(after, undone)
        if origin.base:
            untested = _without_test_modules(before, layout)
        else:  # the parent, with any new dependencies, but not a conftest that may need the fix
            changed = changes_between(parent, after).keys() - undone.keys()
            needed = (p for p in changed if layout.role(p) is Role.RUNNER and "conftest" not in p)
            untested = overlay(parent, take(after, needed))

        start = untested if kind == "test" or mode == "message" else before
        if kind == "review":  # tests or docs would tell a faulty diff from a clean one
            reviewed = spliced(after, origin.reviewed)
            start = _without(overlay(after, reviewed), layout, Role.TEST, Role.DOCS)
        visible = _shown(start, undone)
        # Expected values and doctests are part of the tests, and so are not undone for grading.
        kept = {p: with_doctests_of(p, blob, after.get(p)) for p, blob in undone.items() if blob}
        before = overlay(overlay(before, kept), take(after, given))
        return cls(before, after, parent, untested, visible, take(after, undone), layout, given)

    def with_fault(self, mutation: Mutation) -> "Trees":
        """These trees, which have no fault yet, with one planted."""
        faulty = {mutation.path: _mutated(self.after, mutation)}
        before, visible = {**self.after, **faulty}, {**self.visible, **faulty}
        fix = take(self.after, faulty)
        return replace(self, before=before, untested=before, visible=visible, fix=fix)


@lru_cache(maxsize=4)  # hundreds of mutants share a commit
def sound_trees(history: History, commit_id: str) -> Trees:
    """A commit's trees with nothing to fix, which its mutants start from."""
    layout = Layout(history.tree(commit_id))
    tree = _without(history.tree(commit_id), layout, Role.BENCH)
    # Bytecode that was committed by mistake would hold the answer.
    shown = {p: blob for p, blob in _shown(tree, ()).items() if "__pycache__/" not in p}
    return Trees(tree, tree, tree, tree, shown, {}, layout, frozenset())


def start_sha256(history: History, task: MinedTask, start: Tree) -> str:
    """A hash of the task's starting tree, but for submodules, which a clone may do without."""
    inner = tuple(f"{path}/" for c in task.origin.commits for path in history.submodule_paths(c))
    return digest(contents({p: blob for p, blob in start.items() if not p.startswith(inner)}))


def with_start_sha256(history: History, task: MinedTask) -> MinedTask:
    """Trees are rebuilt by today's rules, so a task records what they gave when it was made."""
    start = Trees.of(history, task).visible
    return task.model_copy(update={"start_sha256": start_sha256(history, task, start)})


def _patched(tree: Tree, origin: Origin) -> Tree:
    try:
        return overlay(tree, changes_of("\n".join(origin.patch), tree))
    except (BadPatch, TooManyChanges) as error:
        raise SkillbenchError(
            f"A task's `origin.patch` doesn't apply to {origin.commit[:10]}: {error}. "
            "Import it again with --force."
        ) from error


def _mutated(tree: Tree, mutation: Mutation) -> Blob:
    """Every other byte of the file stays as it is, and so do its line ends."""
    blob = tree.get(mutation.path)
    lines = blob.read().splitlines(keepends=True) if blob else []
    if not blob or not mutation.start < mutation.stop <= len(lines):
        raise SkillbenchError(
            f"A task's `origin.mutation` names lines that {mutation.path} doesn't have. "
            "Restore the task's file, or delete the task."
        )
    ends = [line[len(line.rstrip(b"\r\n")) :] for line in lines[mutation.start : mutation.stop]]
    text = (ends[0] or b"\n").join(line.encode() for line in mutation.lines)
    lines[mutation.start : mutation.stop] = [text + ends[-1]] if mutation.lines else []
    return Blob.of(b"".join(lines), blob.mode)


def _shown(start: Tree, changed: Container[str]) -> Tree:
    """What an agent is given of the tree that it starts from."""
    tree = _without(start, Layout(start), Role.BENCH, Role.GUIDANCE)
    # These may be our results, so the agent isn't shown them. The tests might need them.
    return {p: b for p, b in tree.items() if p in changed or not fnmatch(p, "results/*.csv")}


def _without(tree: Tree, layout: Layout, *roles: Role) -> Tree:
    return {path: blob for path, blob in tree.items() if layout.role(path) not in roles}


def _without_test_modules(tree: Tree, layout: Layout) -> Tree:
    return {
        path: inline.with_tests_of(path, blob, None) or blob
        for path, blob in tree.items()
        if not layout.is_test_module(path)
    }


def spliced(tree: Tree, splices: Sequence[Splice]) -> Changes:
    files = {s.path: split_lines(tree[s.path].text()) for s in splices if s.path in tree}
    for splice in sorted(splices, key=lambda splice: -splice.start):
        files.get(splice.path, [])[splice.start : splice.stop] = splice.lines
    return {
        path: Blob.of("".join(f"{line}\n" for line in lines).encode(), tree[path].mode)
        for path, lines in files.items()
    }
