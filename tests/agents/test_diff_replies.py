"""Diffs and SEARCH/REPLACE blocks land where they are meant to, and as `git apply` has them."""

import random
import re
import shutil
from itertools import chain

import pytest

from miners.tree import EXECUTABLE, Blob, changes_between, overlay
from skillbench.agents.edit.excerpt import Excerpt, choose_excerpt
from skillbench.agents.edit.patching import Patcher
from skillbench.agents.edit.prompt import hunks
from skillbench.agents.edit.replies import EditError, parse_reply
from skillbench.workspace.trees import read_folder, write_tree

from helpers import git, tree_of

pytestmark = pytest.mark.quick


def patched(tree, reply, shown=None):
    shown = shown or {path: set(range(blob.read().count(b"\n") + 1)) for path, blob in tree.items()}
    patcher = Patcher(tree, Excerpt("", shown, [], [], True), "")
    return overlay(tree, patcher.apply(parse_reply(reply, list(shown))))


def edited(text, reply, shown=None):
    tree = tree_of({"a.py": text.encode()})
    return patched(tree, reply, shown and {"a.py": set(shown)})["a.py"].read().decode()


def block(old, new):
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


# Against git itself

LINES = [
    *("class Box:", "class Crate:", "def f():", "    return 1", "    return 1", "", "", "  ", "}"),
    *("...", "```", "```py", "-- a", "++ b", "- c", "+ d", "=======", "@@ x", "\\ e", "é\f"),
    *("<<<<<<< SEARCH", ">>>>>>> REPLACE", "SEARCH", "REPLACE", '    """Doc."""'),
]
PATHS = ["a.py", "src/a.py", "docs/read me.md", "café.txt", "Makefile", "b/c.js"]
WRAPPINGS = ["{}", "```diff\n{}```\n", "Here:\n\n```\n{}```\n- Done", "So:\n{}\n- Done\n"]


def random_trees(rng, endings=("\n", "\n", "\r\n")):
    """Files of repeated lines, of which some are edited, added, deleted, renamed or made to run."""

    def blob(lines, ending, mode=0o100644):
        text = ending.join(lines) + ending * (bool(lines) and rng.random() < 0.8)
        return Blob.of(text.encode(), mode)

    before, after = {}, {}
    for path in rng.sample(PATHS, rng.randint(1, 3)):
        words, ending = rng.sample(LINES, rng.choice([2, 4, 12])), rng.choice(endings)
        old = rng.choices(words, k=rng.choice([0, 3, 12, 40]))
        new = list(old)
        for _ in range(rng.randint(0, 4)):
            at = rng.randint(0, len(new))
            new[at : at + rng.randint(0, 2)] = rng.choices(LINES, k=rng.randint(0, 2))
        fate = rng.choice(["edit"] * 5 + ["add", "delete", "rename", "chmod"])
        if fate != "add":
            before[path] = blob(old, ending)
        if fate == "chmod":
            after[path] = blob(new, ending, EXECUTABLE)
        elif fate != "delete":
            after[f"moved/{path}" if fate == "rename" else path] = blob(new, ending)
    return before, after


@pytest.fixture(scope="module")
def diff_of(tmp_path_factory):
    repo = tmp_path_factory.mktemp("diffs")
    git(repo, "init", "-q", "--bare")

    def diff_of(before, after, context):
        stream = b""
        for tree in (before, after):
            stream += b"commit refs/heads/x\ncommitter t <t@t> 0 +0000\ndata 0\ndeleteall\n"
            for path, blob in tree.items():
                data = blob.read()
                stream += b"M %o inline %s\ndata %d\n%s\n" % (
                    blob.mode,
                    path.encode(),
                    len(data),
                    data,
                )
        git(repo, "fast-import", "--quiet", "--force", stdin=stream)
        git(repo, "diff", "-M", f"-U{context}", "--output=patch", "x~", "x")
        return (repo / "patch").read_bytes().decode()

    return diff_of


@pytest.mark.parametrize("seed", range(60))
def test_a_diff_from_git_gives_what_git_gives(diff_of, seed):
    rng = random.Random(seed)
    before, after = random_trees(rng)
    if diff := diff_of(before, after, rng.choice([0, 1, 3])):
        assert not changes_between(patched(before, rng.choice(WRAPPINGS).format(diff)), after)


@pytest.mark.parametrize("seed", range(40))
def test_a_miscounted_diff_loses_nothing(diff_of, seed):
    rng = random.Random(seed)
    before, after = random_trees(rng, endings=["\n"])
    diff = diff_of(before, after, 3)
    # Without counts, these lines of a file can't be told from the reply's own.
    if diff and not re.search(r"(?m)^( \.\.\.| <<<<<<< SEARCH|--- a)$", diff):
        diff = re.sub(r"(?m)^@@ -(\d+)\S* \+(\d+)\S*", r"@@ -\1,99 +\2,99", diff)
        assert not changes_between(patched(before, f"```diff\n{diff}```"), after)


@pytest.mark.parametrize("seed", range(40))
def test_wrong_line_numbers_lead_where_they_lead_git(diff_of, tmp_path, seed):
    rng = random.Random(seed)
    old = rng.choices("ab", k=30)
    new = [rng.choice("xy") if rng.random() < 0.08 else line for line in old]
    before, after = (tree_of({"f": "\n".join([*lines, ""])}) for lines in (old, [*new, "z"]))
    shift = rng.randint(1, 9)
    diff = re.sub(
        r"(?m)^@@ -(\d+)(\S*) \+(\d+)(\S*) @@.*",
        lambda m: f"@@ -{int(m[1]) + shift}{m[2]} +{int(m[3]) + shift}{m[4]} @@",
        diff_of(before, after, 2),
    )
    write_tree(before, tmp_path)
    try:
        git(tmp_path, "apply", stdin=diff.encode())
    except AssertionError:  # a misplaced hunk took the lines of a later one
        shutil.rmtree(tmp_path)
        return
    assert patched(before, diff)["f"].read() == read_folder(tmp_path)["f"].read()


def test_a_binary_patch_a_copy_and_a_mail():
    before = tree_of({"a.txt": "one\ntwo\n"})
    reply = (
        "Subject: [PATCH] Two\n\n---\n a.txt | 2 +-\n\n"
        "diff --git a/a.txt b/b.txt\ncopy from a.txt\ncopy to b.txt\n"
        "diff --git a/z b/z\nnew file mode 100644\n"
        f"index {'0' * 40}..f76dd238ade08917e6712764a16a22005a50573d\n"
        "GIT binary patch\nliteral 1\nIcmZPo000310RR91\n\nliteral 0\nHcmV?d00001\n\n"
        "diff --git a/a.txt b/a.txt\n--- a/a.txt\n+++ b/a.txt\n"
        "@@ -1,2 +1,2 @@\n one\n-two\n+2\n-- \n2.39.5\n"
    )
    files = {path: blob.read() for path, blob in patched(before, reply).items()}
    assert files == {"a.txt": b"one\n2\n", "b.txt": b"one\ntwo\n", "z": b"\0"}


@pytest.mark.parametrize(
    ("reply", "files"),
    [
        ("--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-a\n+b\n+c\n", {"a.py": "b\nc\n"}),
        (
            "--- /dev/null\n+++ b/t/a.py\n@@ -0,0 +1 @@\n+b\n+c\n",
            {"a.py": "a\n", "t/a.py": "b\nc\n"},
        ),
        ("--- /dev/null\n+++ t/b.py\n@@ -0,0 +1 @@\n+b\n", {"a.py": "a\n", "t/b.py": "b\n"}),
        ("--- /dev/null\n+++ b/a.py\n@@ -0,0 +1 @@\n+b\n", {"a.py": "b\n"}),
        ("--- a/a.py\n+++ /dev/null\n", {}),
        (
            "*** Begin Patch\n*** Update File: a.py\n*** Move to: b.py\n@@\n-a\n+b\n"
            "*** Add File: c.py\n+c\n*** End Patch\n",
            {"b.py": "b\n", "c.py": "c\n"},
        ),
    ],
)
def test_diffs_that_git_would_misread_or_refuse(reply, files):
    assert patched(tree_of({"a.py": "a\n"}), reply) == tree_of(files)


# Choosing among places

METHOD = "    def size(self):\n        return 1\n\n"
BOXES = "".join(f"class {name}:\n{METHOD}" for name in ("Box", "Crate", "CrateLid"))
HUNK = "     def size(self):\n-        return 1\n+        return 2\n"
HEADER = "--- a/a.py\n+++ b/a.py\n"


@pytest.mark.parametrize(
    "reply",
    [
        f"{HEADER}@@ -1,2 +1,2 @@ class Crate:\n{HUNK}",
        f"{HEADER}@@ -2,3 +2,3 @@ class Crate:\n{HUNK} \n",
        f"{HEADER}@@ -90,2 +90,2 @@ class Crate\n{HUNK}",
        f"{HEADER}@@ -6,2 +6,2 @@ class Gone:\n{HUNK}",
        f"{HEADER}@@ -6,2 +6,2 @@\n{HUNK}",
        f"@@ ... @@ class Crate:\n{HUNK}",
        "@@ class Crate:\n@@     def size(self):\n-        return 1\n+        return 2\n",
        "In class `Crate`:\n" + block("        return 1", "        return 2"),
        block(*(f"class Crate:\n    ...\n        return {n}" for n in (1, 2))),
    ],
)
def test_a_heading_tells_equal_lines_apart(reply):
    assert edited(BOXES, reply) == BOXES.replace(
        f"Crate:\n{METHOD}", f"Crate:\n{METHOD.replace('1', '2')}"
    )


def test_a_guessed_line_number_yields_to_what_was_shown():
    text = edited(BOXES, f"{HEADER}@@ -1,2 +1,2 @@\n{HUNK}", shown=range(4, 8))
    assert re.findall(r"\d", text) == ["1", "2", "1"]


@pytest.mark.parametrize("again", [block("a", "a\nb"), "@@\n a\n+b\n"])
def test_an_addition_given_twice_is_made_once(again):
    assert edited("a\nz\n", f"{HEADER}@@ -1,2 +1,3 @@\n a\n+b\n z\n\nOr:\n{again}") == "a\nb\nz\n"


# The places that the prompt marks

STEPS = "def f(a):\n" + "    a = g(a)\n    a += 1\n" * 3 + "    return a\n"
FIXED = STEPS.replace("+= 1\n    return", "-= 1\n    return")


def answered(old, new, reply=None):
    """With no `reply`, it is the prompt's own hunks, with the true lines."""
    before, after = (tree_of({"a.py": text}) for text in (old, new))
    excerpt = choose_excerpt(before, after, ["a.py"], 5000)
    begun = zip(hunks(excerpt.places), excerpt.places, strict=True)
    true = "".join(text + "".join(f"+{line}\n" for line in place.new) for text, place in begun)
    patcher = Patcher(before, excerpt, "")
    changes = patcher.apply(parse_reply(reply or true, excerpt.paths))
    return changes["a.py"].read().decode(), patcher.left_out


@pytest.mark.parametrize("seed", range(40))
def test_the_prompts_own_hunks_land_among_equal_lines(seed):
    rng = random.Random(seed)
    old = rng.choices(["a()", "b()"], k=20)
    new = [rng.choice([["x()"], ["y()", x], []]) if rng.random() < 0.2 else [x] for x in old]
    old, new = ("".join(f"{x}\n" for x in side) for side in (old, ["z()", *chain(*new)]))
    assert answered(old, new) == (new, [])


@pytest.mark.parametrize(
    "reply",
    [
        "@@ -1 +1 @@\n-    a += 1\n+    a -= 1\n",
        block("    a += 1", "    a -= 1"),
        "```diff\n+    a -= 1\n```",
        "It is: ```python\na -= 1\n```\nDone.",
        "```\n    a = g(a)\n    a -= 1\n    return a\n```",
        "```\na += 1  # wrong\n```\n```\na -= 1\n```\n```\nassert a == 1\n```",
    ],
)
def test_new_lines_go_to_the_place_that_the_prompt_marks(reply):
    assert answered(STEPS, FIXED, reply) == (FIXED, [])


def test_new_lines_go_where_the_prompt_says_that_code_is_missing():
    dropped = FIXED.replace("    a -= 1\n", "")
    assert answered(dropped, FIXED, "```python\na -= 1\n```") == (FIXED, [])


def test_new_code_that_has_no_place_is_reported():
    stray, example = "if b is None:\n    return 0\n", "b = f(1)\nprint(b)\n"
    reply = block("    a += 1", "    a -= 1") + f"```\n{stray}```\n```\n{example}```"
    assert answered(STEPS, FIXED, reply) == (FIXED, ["if b is None:", "return 0"])


# SEARCH/REPLACE blocks


@pytest.mark.parametrize("underline", ["=====", "=======", "    =======", "=========", ">>>>>"])
@pytest.mark.parametrize("sides", ["both", "old", "new"])
def test_an_underline_is_no_divider(underline, sides):
    title = f'"""\nRates\n{underline}\n"""\n'
    old, new = f"{title * (sides != 'new')}RATE = 1", f"{title * (sides != 'old')}RATE = 2"
    assert edited(f"{old}\n", block(old, new)) == f"{new}\n"


@pytest.mark.parametrize("seed", range(100))
def test_search_blocks_round_trip(seed):
    rng = random.Random(seed)
    words = [line for line in LINES if not line.endswith((" SEARCH", " REPLACE"))]
    text, wanted, blocks = "", "", []
    for number in range(rng.randint(1, 3)):
        old, new = ([*rng.choices(words, k=rng.randint(0, 4))] for _ in "on")
        old.insert(rng.randint(0, len(old)), f"old {number}")
        new.append(f"new {number}")
        text += "\n".join([*old, f"between {number}", ""])
        wanted += "\n".join([*new, f"between {number}", ""])
        blocks.append(
            rng.choice(["{}", "```\n{}```\n"]).format(block("\n".join(old), "\n".join(new)))
        )
    rng.shuffle(blocks)
    ending = rng.choice(["\n", "\r\n"])
    assert edited(text.replace("\n", ending), "".join(blocks)) == wanted.replace("\n", ending)


@pytest.mark.parametrize("wrapping", ["{}", "```\n{}```\nDone."])
def test_a_block_may_lack_its_last_marker(wrapping):
    blocks = (block("a", "x") + block("b", "y")).replace(">>>>>>> REPLACE\n", "")
    assert edited("a\nb\n", wrapping.format(blocks)) == "x\ny\n"


@pytest.mark.parametrize(
    "second",
    ["<<<<<<< SEARCH\nb\ny\n>>>>>>> REPLACE\n", block("c", "y"), "--- a/gone.py\n+++ /dev/null\n"],
)
def test_one_bad_part_is_reported_and_not_dropped(second):
    with pytest.raises(EditError):
        edited("a\nb\n", block("a", "x") + second)


DOCUMENTED = '''\
class Box:
    """A box.

    It holds things.
    """

    def size(self):
        """How big it is."""
        return 1
'''


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    def size(self):\n        return 1", ("return 1", "return 2")),
        ("    def size(self):\n        return 1", ("size", "area")),
        ("    def size(self):\n        return 1", ("self", "self, unit")),
        ("class Box:\n\n    def size(self):\n        return 1", ("1", "2")),
        ("class Box:\n    def size(self):\n        return 1", ("Box", "Box(Base)")),
    ],
)
@pytest.mark.parametrize("form", ["block", "hunk"])
def test_old_lines_may_span_a_hidden_docstring(old, new, form):
    sides = old, old.replace(*new)
    hunk = [
        sign + line for sign, side in zip("-+", sides, strict=True) for line in side.split("\n")
    ]
    reply = block(*sides) if form == "block" else "\n".join([f"{HEADER}@@ -1,3 +1,3 @@", *hunk])
    assert edited(DOCUMENTED, reply) == DOCUMENTED.replace(*new)


@pytest.mark.parametrize(
    "reply",
    [
        block("    def size(self):", "    def size(self):\n        check()"),
        f"{HEADER}@@ -7 +7,2 @@\n     def size(self):\n+        check()\n",
        f"{HEADER}@@ -2,2 +2,3 @@\n     def size(self):\n+        check()\n         return 1\n",
    ],
)
def test_a_new_first_line_goes_below_the_docstring(reply):
    assert edited(DOCUMENTED, reply) == DOCUMENTED.replace("return", "check()\n        return")


def test_a_docstring_can_be_removed_on_purpose():
    line = '        """How big it is."""\n'
    assert edited(
        DOCUMENTED, block(f"{line}        return 1", "        return 1")
    ) == DOCUMENTED.replace(line, "")
