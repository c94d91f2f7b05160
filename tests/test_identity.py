"""Stored hashes change when behaviour does, and only then. See `skillbench/identity.py`.

Each part that states a `VERSION` is run here on fixed inputs, and all that it does is hashed.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest

from miners.layout import Layout
from miners.tree import overlay
from skillbench import identity
from skillbench.agents.base import Assignment
from skillbench.agents.command import CommandAgent
from skillbench.agents.edit import fix_bits
from skillbench.agents.edit import prompt as edit
from skillbench.agents.edit.agent import EditAgent
from skillbench.agents.external import briefing as external
from skillbench.agents.external.adapter import Adapter
from skillbench.agents.external.custom import CustomAgent
from skillbench.agents.tools import agent as tools
from skillbench.agents.tools.settings import ToolsSettings
from skillbench.config import AgentSettings, SandboxSettings, TestSettings
from skillbench.integrations.vscode import profile as vscode
from skillbench.models.chat import Completion, Filled
from skillbench.models.lock import Pin, Settings
from skillbench.oracles.base import Undecided
from skillbench.oracles.written import judge
from skillbench.skills.sets import SkillSet
from skillbench.skills.skill import Skill
from skillbench.skills.styles import PLAIN, VARIANTS
from skillbench.storage import digest
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import Attempt, Turn
from skillbench.tasks.trees import Trees
from skillbench.tasks.written import TaskFile, WrittenTask
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.sandbox import Sandbox
from skillbench.workspace.testbed import Testbed

from helpers import call, tree_of

pytestmark = pytest.mark.quick

# What each version of each part does. Add a line for a new version, and change no old one.
BEHAVIOURS = {
    ("edit", 1): "c5f709175758e3eb",
    ("edit", 2): "acbdd48b863ddbf6",
    ("fix_bits", 1): "579c9e39a33116fd",
    ("fix_bits", 2): "a6a3b646ccfcb450",
    ("tools", 1): "16e3cf875b5d770a",
    ("tools", 2): "3d648d9f55cfa253",
    ("judge", 1): "e7da9e45634d735d",
    ("external", 1): "3d11d95b43cb69c8",
    ("external", 2): "a9dd59c0ae40164e",
    ("vscode", 1): "f7e76be2a1e1e9ed",
}


@dataclass
class FakeChat:
    """Gives each reply in turn, a line at a time, and notes what it is asked."""

    replies: list = field(default_factory=lambda: [""])  # the last is repeated
    settings: Settings = field(default_factory=Settings)
    stop: str = "end"
    heard: list = field(default_factory=list)
    has_system_role, call_format = True, None

    def measure(self, messages):
        return sum(len(message.content) for message in messages) // 3

    def complete(self, messages, seed, timeout, grammar=None, enough=None):
        reply = self.replies[min(len(self.heard), len(self.replies) - 1)]
        self.heard.append([[(m.role, m.content) for m in messages], seed, grammar])
        said = ""
        for line in (reply if isinstance(reply, str) else json.dumps(reply)).splitlines(True):
            said += line
            if enough and (reason := enough(said)):
                return Completion(Turn(prompt="", reply=said), reason)
        return Completion(Turn(prompt="", reply=said), self.stop)

    def surprise(self, messages, reply, timeout):
        self.heard.append([[(m.role, m.content) for m in messages], reply])
        data = reply.encode()
        return [(data[at : at + 3], 1.0 + at % 4) for at in range(0, len(data), 3)]


class FakeFiller(FakeChat):
    """Writes its first reply in every blank, for as long as the blank lets it."""

    def fill(self, messages, blanks, seed, timeout, shared=""):
        given = [(b.before, b.max_characters, b.is_refused(" return max(prices)")) for b in blanks]
        self.heard.append([[(m.role, m.content) for m in messages], seed, given, shared])
        texts = [self.replies[0][: blank.end(self.replies[0])] for blank in blanks]
        return Filled(Turn(prompt="", reply="".join(texts)), self.stop, texts)


def outcome(attempt):
    """What an attempt did, without its timings."""
    transcript = attempt.transcript
    return [
        {path: blob and blob.id for path, blob in attempt.changes.items()},
        [turn.reply for turn in transcript.turns],
        [(c.tool, c.arguments, c.result, c.ok, c.changed, c.loaded) for c in transcript.calls],
        transcript.setback and (transcript.setback.outcome, transcript.setback.failure_mode),
        [transcript.reply, transcript.skill_in, transcript.skills_loaded],
    ]


def skill(name, body, description="Fix <bugs>."):
    files = {"SKILL.md": f"---\nname: {name}\n---\n{body}\n", "scripts/go.sh": "echo go\n"}
    return Skill(name, description, body, tree_of(files))


CAREFUL = skill("careful", "Read the test first. Then:\n\n- Check the operator.\n- Keep it small.")
RULES = Skill("AGENTS.md", "", "Use tabs.", tree_of({"AGENTS.md": "Use tabs.\n"}))
SKILL_SETS = [
    SkillSet(),
    SkillSet("one", (CAREFUL,)),
    SkillSet("forced", (CAREFUL,), forced=True),
    SkillSet("three", (CAREFUL, skill("terse", "Say little."), RULES)),
]


def assignment(task, start, trees=None, testbed=None, skills=SKILL_SETS[0], style=PLAIN):
    return Assignment(
        task=task,
        start=start,
        trees=trees,
        testbed=testbed,
        skill_set=skills,
        style=style,
        seed_for=lambda turn: 7 + turn,
        feedback=lambda changes: None if "sum(" in changes["shop.py"].text() else "It fails.",
        solution=Attempt(),
    )


# The `edit` agent and `fix_bits`

SHOP = '''\
"""A shop."""

import math

RATE = 2


def total(prices):
    return max(prices)


class Cart:
    def __init__(self):
        self.items = []

    @property
    def size(self):
        return 0

    @size.setter
    def size(self, value):
        raise TypeError

    def total(self):
        return 0
'''
LONG = "def table():\n" + "".join(f"    x{n} = {n}\n" for n in range(600))
RUST = (
    "pub fn one() -> u8 {\n    0\n}\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn a() {}\n}\n"
)
PROJECT = {
    "shop.py": SHOP,
    "long.py": LONG,
    "windows.py": b"# coding: latin-1\r\ndef name():\r\n    return '\xe9'",
    "web/app.js": "export const one = () => 0;\n",
    "src/lib.rs": RUST,
    "tests/test_shop.py": "import shop\n\n\ndef test_total():\n    assert shop.total([1]) == 1\n",
}
SUMS = {"shop.py": SHOP.replace("max(", "sum(")}
ORACLES = {"review": [{"type": "review"}], "refactor": [{"type": "structure", "present": ["a"]}]}


def mined(fixed, kind="fix", statement="Add up the prices\n\nAlso add `cheapest` and LIMIT."):
    """A task and its trees, for the change of `PROJECT` by the files `fixed`."""
    is_rust = "src/lib.rs" in fixed
    test = "src/lib.rs::tests::a" if is_rust else "tests/test_shop.py::test_total"
    task = MinedTask(
        id="task",
        kind=kind,
        size=1,
        statement=statement,
        origin={"repository": ".", "commit": "a" * 40, "parent": "b" * 40, "source": list(fixed)},
        environment={"language": "rust", "runner": "cargo"} if is_rust else {},
        oracle=[{"type": "tests", "fail_to_pass": [test]}, *ORACLES.get(kind, [])],
    )
    before, fix = tree_of(PROJECT), tree_of(fixed)
    after = overlay(before, fix)
    unfixed = dict.fromkeys(["before", "parent", "untested", "visible"], before)
    return task, Trees(after=after, fix=fix, layout=Layout(after), given=frozenset(), **unfixed)


FUNCTION = mined(SUMS)
MODULE = mined({"shop.py": SHOP.replace("RATE = 2", "RATE = 3\nLIMIT = 9"), "tax.py": "TAX = 1\n"})
OTHER_FILES = mined(
    {
        "windows.py": PROJECT["windows.py"].replace(b"'\xe9'", b"None"),
        "web/app.js": "// One.\nexport const one = () => 1;\n",
        "src/lib.rs": RUST.replace("0", "1").replace("a()", "b()"),
    }
)
NEW_TEST, REVIEW = mined(SUMS, "test"), mined(SUMS, "review", "Review this.\n")
TASKS = [
    FUNCTION,
    MODULE,
    OTHER_FILES,
    NEW_TEST,
    REVIEW,
    mined(SUMS, "refactor", "Tidy up\n" + "A long account of why.\n" * 400),
    mined({"src/lib.rs": RUST.replace("0", "1")}, "test"),
    mined({"shop.py": SHOP.removesuffix("0\n") + "len(self.items)\n"}),
    mined({"long.py": LONG.replace("x300 = 300", "x300 = 0")}),
    mined({"long.py": LONG.replace(" = ", " = -")}),
]


def code(text):
    return f"```python\n{text}\n```\n"


def block(old, new, path=""):
    return f"{path}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


OLD, NEW = (f"def total(prices):\n    return {name}(prices)" for name in ("max", "sum"))
WRONG = code(OLD.replace("max", "min"))
HUNK = " def total(prices):\n-    return max(prices)\n+    return sum(prices)\n"
HELPED = "import re\nLIMIT = 9\n\ndef parse(x):\n    return re.escape(x)\n\n" + NEW + " + parse(1)"
REPLIES = [
    "",
    "I can't.",
    "So on and so forth.\n" * 40,
    code(NEW) + "That adds them up.\n",
    code(OLD),
    code(OLD) + code(NEW) + code("def total(prices): ..."),
    code(NEW + " + extra()") + code("def extra():\n    return 0") + "Done.\n",
    code(HELPED + "\n\ndef test_total():\n    assert total([])\n\nprint(total([1]))"),
    code(SUMS["shop.py"]),
    code("def total(prices):\n    return ("),
    code("def cheapest(prices):\n    return min(prices)\n\ndef unasked():\n    pass"),
    code("    def total(self):\n        return self.count()\n    def count(self):\n        pass"),
    code("class Cart(list):\n    @size.setter\n    def size(self, value):\n        pass"),
    code("def name():\n    return None"),
    f"Here it is.\n\nimport os\n{NEW} + os.X\n\nThat is all.",
    f"```python\n{NEW}",
    f"**tax.py**\n{code('assert TAX')}{code('TAX = 1')}",
    "File: web/app.js\n```js\nexport const one = () => 1;\n```\n",
    block("    return max(prices)", "    return sum(prices)", "shop.py"),
    block("return max(prices)", "prices = list(prices)\nreturn sum(prices)"),
    code(block("max(prices)", "sum(prices)", "/home/user/shop.py")),
    block("        return 0", "        return 1"),
    block("absent", "x"),
    block("", "x = 1", "new.py"),
    block("", "x = 1", "../outside.py"),
    f"SEARCH:\n{code(OLD)}\nREPLACE:\n{code(NEW)}",
    f"```diff\n--- a/shop.py\n+++ b/shop.py\n@@ -1,7 +1,9 @@\n{HUNK}```\n- Sums them up",
    f"```diff\n import math\n...\n{HUNK}```\nOr:\n{block(OLD, NEW)}",
    "@@ -25 +25 @@\n-        return 0\n+        return 1\n\n---\n- Counts one",
    "--- a/shop.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-import math\n",
]


def run_edit(case, chat, repair=False, **arm):
    task, trees = case
    agent = EditAgent(chat, [chat], repair, 60)
    attempt = agent.attempt(assignment(task, trees.visible, trees, **arm))
    return chat.heard, outcome(attempt)


def edit_behaviour(tmp_path):
    for case in TASKS:
        for settings in (Settings(), Settings(context=700, max_tokens=20)):
            yield run_edit(case, FakeChat(settings=settings))
        for text in (" x = 1\n```", " x = 1\r\n\nclass Cart:\nz = 3\n", "\n"):
            yield run_edit(case, FakeFiller([text]))
    for skills in SKILL_SETS:
        for style in (PLAIN, *VARIANTS):
            for place in ("user", "system"):
                chat = FakeChat(settings=Settings(skill_in=place))
                yield run_edit(FUNCTION, chat, skills=skills, style=style)
    for reply in REPLIES:
        for case in (FUNCTION, MODULE, OTHER_FILES, NEW_TEST, REVIEW):
            yield run_edit(case, FakeChat([reply]))
        yield run_edit(FUNCTION, FakeChat([reply], Settings(stop_early=False), stop="length"))
    for first in (code(NEW), WRONG, code(OLD), block("absent", "x")):
        for second in (code(NEW), block("min(", "sum("), block("max(", "sum("), "No."):
            yield run_edit(FUNCTION, FakeChat([first, second]), repair=True)


def fix_bits_behaviour(tmp_path):
    for task, trees in TASKS:
        chat = FakeChat()
        bits = fix_bits.fix_bits(task, trees, chat, [chat], [CAREFUL], PLAIN, 60)
        # The prompts are those of `edit`, whose version is part of this one's identity.
        yield [reply for _, reply in chat.heard], bits and round(bits, 6)


# The `tools` agent

WORKSPACE = {
    "app.py": b"def f():\r\n    return 1\r\n",
    "docs/notes.txt": "a\na\n",
    "big.txt": "".join(f"line {n}\n" for n in range(2000)),
    "logo.png": b"\0",
}
FINISH = call("finish", reply="Done.")
GOOD_CALLS = [
    call("list"),
    call("list", path="docs"),
    call("search", text="RETURN"),
    call("search", text="line", path="big.txt"),
    call("search", text="operator"),
    call("read", path="app.py", thought="Look first."),
    call("read", path="big.txt", line=50),
    call("edit", path="app.py", old="1\n", new="2\n"),
    call("write", path="./new/file.txt", content="new\n"),
    call("run", command="echo out; echo more > log.txt; exit 3"),
    call("skill", name="careful"),
    call("skill", name="careful"),
    call("read", path=".agents/skills/terse/SKILL.md"),
    FINISH,
]
BAD_CALLS = [
    "I will now write the file.",
    call("delete", path="a"),
    call("skill", name="absent"),
    call("write", path="a"),
    call("write", path="docs", content=""),
    call("read", file="a"),
    call("read", path=["a"]),
    call("read", path="notes.txt"),
    call("read", path="../outside"),
    call("read", path="docs"),
    call("read", path="docs/notes.txt", line=0),
    call("read", path="docs/notes.txt", line=9),
    call("read", path="logo.png"),
    call("search", text=" "),
    call("edit", path="docs/notes.txt", old="b", new="c"),
    call("edit", path="docs/notes.txt", old="a", new="c"),
    call("edit", path="docs/notes.txt", old="a", new="a"),
    call("run", command=""),
    FINISH,
]


def written(statement="Do the job.", **oracle):
    file = TaskFile(statement=statement, oracle=[oracle or {"type": "artifact", "exists": "a"}])
    return WrittenTask("job", file, tree_of(WORKSPACE))


def bare_testbed(root):
    """It has no environment to build, and no sandbox."""
    sandbox = Sandbox(SandboxSettings(enabled=False), root)
    spec = EnvironmentSpec(language="other", runner="junit")
    return Testbed.open(spec, {}, Host(TestSettings(), sandbox, root, root))


def tools_behaviour(tmp_path):
    task, testbed = written(), bare_testbed(tmp_path)
    custom = ToolsSettings(
        system="Be brief.", instructions="Only look.", tools=["read"], max_steps=2
    )
    small = Settings(context=1500, max_tokens=100)  # so that old steps have to make room
    for chat, harness, skills, style in [
        (FakeChat(GOOD_CALLS, small), ToolsSettings(), SKILL_SETS[3], PLAIN),
        (FakeChat(BAD_CALLS), ToolsSettings(), SKILL_SETS[1], PLAIN),
        (FakeChat([call("list")]), ToolsSettings(), SKILL_SETS[0], PLAIN),
        (FakeChat(['{"tool": "re'], stop="length"), custom, SKILL_SETS[2], VARIANTS[-1]),
    ]:
        agent = tools.ToolsAgent("tools", harness, chat, AgentSettings())
        attempt = agent.attempt(assignment(task, task.workspace, None, testbed, skills, style))
        yield chat.heard, outcome(attempt)


# The judge, outside harnesses and VS Code


def judge_behaviour(tmp_path):
    """How it is asked about given evidence. Choosing that evidence is part of grading."""
    whole = judge.JudgeInput("Do the job.", "I wrote it.", "+a", "write app.py", "docs/a:\n```")
    yes, no = {"evidence": "There.", "answer": " Yes"}, {"evidence": "", "answer": "no"}
    yield judge.SETTINGS
    for shown, context in [(whole, "Be strict."), (judge.JudgeInput("Do the job."), "")]:
        for reply in (yes, no, "Maybe."):
            chat = FakeChat([reply])
            try:
                check = judge.Judge("judge", "pin", chat, None).answer("It greets.", context, shown)
                yield chat.heard, check.passed, check.evidence
            except Undecided as error:
                yield chat.heard, error.failure_mode


CRITIC = CustomAgent("critic", {"tools": ["read"], "model": "other"}, "Only look.")


def external_behaviour(tmp_path):
    own_files = {
        "skills_folder": ".own/skills",
        "instructions_file": "OWN.md",
        "custom_agent": {"file": "agent.md", "keys": ["tools"]},
    }
    for keys in ({"skills": "prompt"}, {"skills": "catalog"}, {"skills": "native", **own_files}):
        adapter = Adapter(program="harness", arguments=["{url}"], **keys)
        for skills in SKILL_SETS:
            for custom, request in [(None, "/fix it"), (CRITIC, "Do the job.")]:
                given = external.HarnessInput(adapter, custom, skills, request)
                files = {path: blob.id for path, blob in given.skill_files.items()}
                appended = {path: blob.id for path, blob in given.instructions.items()}
                yield given.prompt, files, appended, given.custom_file("agent"), given.skill_in


def vscode_behaviour(tmp_path):
    served = SimpleNamespace(id="model", url="http://127.0.0.1:8765/v1", context=99, max_tokens=9)
    for custom in (None, CRITIC):
        brief = SimpleNamespace(custom=custom, max_steps=5, prompt="Do the job.")
        files = vscode.files_for(Path("/trial"), "Title", brief, served, {"A": "b"})
        # The other files start the window and grade its work, and the agent never sees them.
        yield {path: blob.text() for path, blob in files.items() if path.startswith("profile/")}


PARTS = {
    "edit": (edit, edit_behaviour),
    "fix_bits": (fix_bits, fix_bits_behaviour),
    "tools": (tools, tools_behaviour),
    "judge": (judge, judge_behaviour),
    "external": (external, external_behaviour),
    "vscode": (vscode, vscode_behaviour),
}


@pytest.mark.parametrize("name", PARTS)
def test_behaviour_changes_only_with_its_version(name, tmp_path):
    module, observe = PARTS[name]
    seen = digest(list(observe(tmp_path)))[:16]
    recorded = BEHAVIOURS.get((name, module.VERSION))
    assert recorded is not None, f'Add ("{name}", {module.VERSION}): "{seen}" to BEHAVIOURS.'
    assert seen == recorded, (
        f"`{name}` behaves differently, so its old results no longer compare with new ones. If "
        f"that is meant, raise VERSION in {module.__name__}, and add "
        f'("{name}", {module.VERSION + 1}): "{seen}" to BEHAVIOURS.'
    )


# The hashes that users have stored


def pin_sha256(settings):
    files = {"source": "model.gguf", "sha256": "a" * 64, "chat_template_sha256": "b" * 64}
    return Pin(engine="engine 1", settings=settings, **files).pin_sha256


def tools_sha256(harness=None, settings=None):
    harness, settings = harness or ToolsSettings(), settings or AgentSettings()
    return tools.ToolsAgent("tools", harness, FakeChat(), settings).sha256


def command_sha256(settings):
    return CommandAgent("make fix", settings).sha256


def test_the_hashes_are_those_that_users_have_stored():
    hashes = {
        "pin": pin_sha256(Settings()),
        "pin with settings": pin_sha256(Settings(temperature=0.8, thinking=True)),
        "edit": EditAgent(FakeChat(), [], False, 60).sha256,
        "edit with repair": EditAgent(FakeChat(), [], True, 60).sha256,
        "tools": tools_sha256(),
        "tools with settings": tools_sha256(
            ToolsSettings(max_steps=3), AgentSettings(network=True)
        ),
        "command": command_sha256(AgentSettings(max_steps=3)),
        "judge": judge.Judge("judge", "a" * 64, FakeChat(), None).sha256,
        "fix_bits": fix_bits.SHA256,
    }
    assert hashes == {
        "pin": "8e04cfad4296c6fbd51b678d0a79634779565f6238f44b0ca32bbf9332beee38",
        "pin with settings": "9c625d8378054c91647650acc2b3a06175a638d3c7b90df9775115988b0edd6b",
        "edit": "62de1cd58f3e63722b7347fd87c09bddf6d21869c8d5282331219a7b22890c65",
        "edit with repair": "0e771f5bece55584509a55fe249327d360d99862476d7266ada467d89da83a1b",
        "tools": "7067e0933ba99eef442fc34389853a8de3266fe45b8257805b89604ff51f124a",
        "tools with settings": "bb88eb8b3e8a1c5fb6cbaf30f0de200d002c53b96efaf4896a375935ca22edc0",
        "command": "d6b9cf0e4d6cbb622fee8405074f91c47af416ef55cac80a46cfdf51cb5a7062",
        "judge": "8780875f58a28ac737b9f432f8196910fbe9724e0ae779d86ec5caaab8030f6f",
        "fix_bits": "255c16814c77a7d178d26e35d5c401ea44b37cfc47cecac641978e4c321ccbd9",
    }, "Baselines with the old hash stop gating. If that is meant, say so in the changelog."


def test_another_prompt_or_version_gives_another_hash():
    version, prompts = judge.VERSION, [judge.SYSTEM, judge.GRAMMAR]
    assert identity.behaviour("judge", version, *prompts) == judge.BEHAVIOUR
    others = [
        identity.behaviour("judge", version + 1, *prompts),
        identity.behaviour("judge", version, judge.SYSTEM + " ", judge.GRAMMAR),
        identity.behaviour("judge", version, *prompts, "Another prompt."),
    ]
    assert len({judge.BEHAVIOUR, *others}) == 4


@pytest.mark.parametrize(
    ("record", "sha256_with"),
    [
        (Settings, pin_sha256),
        (ToolsSettings, tools_sha256),
        (AgentSettings, lambda settings: tools_sha256(settings=settings)),
        (AgentSettings, command_sha256),
    ],
    ids=["pin", "tools' own", "tools", "command"],
)
def test_a_new_setting_counts_only_when_it_is_not_at_its_default(record, sha256_with):
    class Extended(record):
        novelty: int = 1

    assert sha256_with(Extended()) == sha256_with(record())
    assert sha256_with(Extended(novelty=2)) != sha256_with(record())
