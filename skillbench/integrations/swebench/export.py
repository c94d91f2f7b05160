"""`export swebench`: tasks as SWE-bench instances."""

import base64
import gzip
import json
import logging
import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from miners import inline
from miners.git import GitError
from miners.history import History
from miners.tree import Changes, Tree, changes_between, overlay
from skillbench.errors import explained
from skillbench.integrations.container import (
    VERIFIER,
    WORKDIR,
    Container,
    as_tar,
    warn_of_local_settings,
    why_no_container,
)
from skillbench.integrations.exports import (
    fixes_among,
    new_records_file,
    staged_into,
    write_records,
)
from skillbench.project import Project
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.text import StrPath, count, listed, some
from skillbench.workspace.patches import as_text_patch
from skillbench.workspace.trees import write_tree

log = logging.getLogger(__name__)

# SWE-bench looks for the two markers in what `set -x` prints.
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
    out, project = new_records_file(Path(out)), Project.open(root, suite)
    chosen = fixes_among(project.suite.runnable(listed(tasks)), why_no_instance)
    with_container = [task.id for task in chosen if not why_no_container(task)]
    with staged_into(Path(images), with_container) if images else nullcontext() as draft:
        instances = []
        for task in chosen:
            history = project.suite.history_of(task)
            trees = Trees.of(history, task)
            instance = _instance(task, trees, history)
            if task.id in with_container:
                container = Container(task, trees, trees.parent, project.config.tests.timeout)
                instance |= _container_fields(container)
                if draft:
                    write_tree(container.context(), draft / task.id)
            instances.append(instance)
        write_records(out, instances)
    if with_container:
        warn_of_local_settings(project.config.tests)
    if others := [f"{t.id} ({why_no_container(t)})" for t in chosen if t.id not in with_container]:
        log.warning("With no `image` or `eval_script`, the harness can't run %s.", some(others, 3))
    log.info("Wrote %s.", count(len(instances), "instance"))
    return out


def why_no_instance(task: MinedTask) -> str | None:
    sort = {"revert": "a revert", "mutate": "a mutant"}.get(task.miner)
    return sort and f"an instance starts from a commit, and {sort} doesn't"


def without_tests(changes: Changes, base: Tree) -> Changes:
    """`changes`, less any to the tests that live inside source files, as Rust's do."""
    return {p: inline.with_tests_of(p, blob, base.get(p)) for p, blob in changes.items()}


def _instance(task: MinedTask, trees: Trees, history: History) -> dict[str, str]:
    fix = without_tests(trees.fix, trees.parent)
    fixed = overlay(trees.parent, fix)
    return {
        "instance_id": task.id,
        "repo": _repository_name(history),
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


def _container_fields(container: Container) -> dict[str, str]:
    """The fields with which SWE-bench's own harness can run an instance."""
    files = gzip.compress(as_tar(container.verifier(every_test_file=False)), mtime=0)
    return {
        # Under localhost, so that an image that hasn't been built is never pulled from a stranger.
        "image": f"localhost/skillbench:{container.task.id}",
        "eval_script": _EVAL_SCRIPT.format(payload=base64.encodebytes(files).decode()),
        "log_parser": "parse_log_jest_json",  # its pytest parsers mangle ids with spaces
        "eval_type": "pass_and_fail",
    }


def _repository_name(history: History) -> str:
    """`owner/name`, from the address of the remote `origin`."""
    with suppress(GitError):
        url = history.git.line("config", "--local", "remote.origin.url")
        if found := re.search(r"[:/]([\w.-]+/[\w.-]+?)(\.git)?/*$", url):
            return found[1]
    return f"local/{history.root.name}"
