"""`export swebench`: tasks as SWE-bench instances."""

import base64
import gzip
import json
import logging
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from miners import inline
from miners.git import GitError
from miners.history import History
from miners.tree import Changes, Tree, changes_between, overlay
from skillbench.config import SUITE, Config
from skillbench.errors import explained
from skillbench.integrations import container
from skillbench.integrations.container import VERIFIER, WORKDIR, Container, archived
from skillbench.integrations.exports import adding, fixes_among, records_file, write_records
from skillbench.tasks.suite import Suite
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.text import StrPath, count, listed, some
from skillbench.workspace.patches import as_text_patch
from skillbench.workspace.trees import write_tree

log = logging.getLogger(__name__)

# The harness finds the markers in what `set -x` prints.
_EVAL_SCRIPT = f"""\
#!/bin/bash
set -uxo pipefail
cd {WORKDIR}
verifier=$(mktemp -d)
base64 -d <<'.' | tar --no-same-owner -xzf - -C "$verifier"
{{payload}}.
: '>>>>> Start Test Output'
python -I "$verifier/{VERIFIER}"
: '>>>>> End Test Output'
"""


@explained()
def export_swebench(
    out: StrPath,
    *,
    suite: StrPath | None = None,
    tasks: Sequence[str] = (),
    images: StrPath | None = None,
    root: StrPath = ".",
) -> Path:
    """Write the `fix` tasks to `out`, a .jsonl or .json file, and return its path.

    `images` is a folder for the Docker build context of each image that the instances name.
    """
    out, settings = records_file(Path(out)), Config.load(Path(root)).tests
    folder = Suite(Path(suite or Path(root, SUITE)))
    chosen = fixes_among(folder.load(listed(tasks)), obstacle)
    boxed = [task.id for task in chosen if not container.obstacle(task)]
    with ExitStack() as stack:
        draft = stack.enter_context(adding(Path(images), boxed)) if images else None
        instances = []
        for task in chosen:
            history = folder.history_of(task)
            trees = Trees.of(history, task)
            instances.append(_instance(task, trees, history))
            if task.id in boxed:
                box = Container(task, trees, trees.parent, settings.timeout)
                instances[-1] |= _for_the_harness(box)
                if draft:
                    write_tree(box.context(), draft / task.id)
        write_records(out, instances)
    if boxed:
        container.mention_local(settings)
    if bare := [f"{t.id} ({container.obstacle(t)})" for t in chosen if t.id not in boxed]:
        log.warning("With no `image` or `eval_script`, the harness can't run %s.", some(bare, 3))
    log.info("Wrote %s.", count(len(instances), "instance"))
    return out


def obstacle(task: MinedTask) -> str | None:
    """Why a `fix` task can't be an instance."""
    return "an instance starts from a commit, and a revert doesn't" if task.origin.base else None


def without_tests(changes: Changes, base: Tree) -> Changes:
    """`changes`, with the tests inside source files left as they are in `base`."""
    return {p: inline.with_tests_of(p, blob, base.get(p)) for p, blob in changes.items()}


def _instance(task: MinedTask, trees: Trees, history: History) -> dict[str, str]:
    fix = without_tests(trees.fix, trees.parent)
    fixed = overlay(trees.parent, fix)
    return {
        "instance_id": task.id,
        "repo": _name_of(history),
        "base_commit": task.origin.parent,
        "environment_setup_commit": task.origin.parent,
        "patch": as_text_patch(trees.parent, fix),
        "test_patch": as_text_patch(fixed, changes_between(fixed, trees.after)),
        "problem_statement": task.statement,
        "hints_text": "",
        "created_at": f"{history.commit(task.commit).date:%Y-%m-%dT%H:%M:%SZ}",
        "version": task.environment.project_version or "0",
        "FAIL_TO_PASS": json.dumps(task.tests.fail_to_pass),
        "PASS_TO_PASS": json.dumps(task.tests.pass_to_pass),
    }


def _for_the_harness(box: Container) -> dict[str, str]:
    files = gzip.compress(archived(box.verifier(every_test_file=False)), mtime=0)
    return {
        # Under localhost, so that an image that hasn't been built is never pulled from a stranger.
        "image": f"localhost/skillbench:{box.task.id}",
        "eval_script": _EVAL_SCRIPT.format(payload=base64.encodebytes(files).decode()),
        "log_parser": "parse_log_jest_json",  # those for pytest cut or respace some ids
        "eval_type": "pass_and_fail",
    }


def _name_of(history: History) -> str:
    """`owner/name`, from the address of the remote `origin`."""
    with suppress(GitError):
        url = history.git.line("config", "--local", "remote.origin.url")
        if found := re.search(r"[:/]([\w.-]+/[\w.-]+?)(\.git)?/*$", url):
            return found[1]
    return f"local/{history.root.name}"
