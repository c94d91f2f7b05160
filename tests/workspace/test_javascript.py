"""JavaScript projects: their package managers, workspaces, builds and test scripts."""

import io
import json
import shutil
import subprocess
import tarfile
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillbench
from miners.manifests import BrokenFile, require_sound
from skillbench.project import Project
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.javascript import building, modules, node
from skillbench.workspace.javascript.managers import manager_of
from skillbench.workspace.javascript.packages import Workspace, matches, roots_above
from skillbench.workspace.javascript.scripts import first_command, steps_of
from skillbench.workspace.planning import best_testbed
from skillbench.workspace.process import Finished
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.runners.registry import projects_of
from skillbench.workspace.testbed import Testbed
from skillbench.workspace.trees import read_changes, write_tree

from helpers import mine_one, needs, outcomes, tree_of, write


def texts(files):
    return {path: json.dumps(x) if isinstance(x, dict) else x for path, x in files.items()}


def tree(files):
    return tree_of(texts(files))


def node_test(value):
    return f'require("node:test")("n", () => require("assert").equal({value}, 2));'


@pytest.fixture
def host(repo, sandbox):
    return Project.open(repo.path).host(repo.path)


def draft(files, test):
    [(spec, _)] = projects_of(tree(files), [test], None)
    return spec.model_copy(update={"as_of": date(2025, 9, 5)})


def planned(files, test, host):
    return best_testbed(draft(files, test), tree(files), Selection((test,)), None, host)


# Its build skips its work if it finds an earlier one's, as an incremental build may.
BUILD = "test -d dist || (mkdir dist && cp src/index.js dist && ! grep -q BAD dist/index.js)"
APP_TEST = "packages/app/n.test.js"


def workspace(manager, sibling="workspace:*", **root):
    core = {"name": "@sample/core", "version": "1.0.0", "main": "dist/index.js"}
    app = {"name": "app", "version": "1.0.0", "dependencies": {"@sample/core": sibling}}
    root |= {"name": "root", "private": True, "scripts": {"test": "node --test"}}
    root |= {"packageManager": manager} if manager else {}
    return {
        ".gitignore": "dist",
        "package.json": root,
        "packages/core/package.json": core | {"scripts": {"build": BUILD}},
        "packages/core/src/index.js": "exports.n = 1;",
        "packages/app/package.json": app,
    }


@needs("npm")
def test_a_pnpm_workspace_is_built_from_each_tree(repo, sandbox):
    before = workspace("pnpm@9.15.9") | {"pnpm-workspace.yaml": "packages: [packages/*]"}
    source = "packages/core/src/index.js"
    after = {source: "exports.n = 2;", APP_TEST: node_test('require("@sample/core").n')}
    task = mine_one(repo, texts(before), after)
    assert task.tests.fail_to_pass == [f"{APP_TEST}::n"]
    assert task.environment.build == "cd packages/core && pnpm run build"
    finding = skillbench.doctor(repo.path, root=repo.path)[1]
    assert (finding.part, finding.status) == ("tests", "ok")
    # The agent finds no build, and makes one before it edits.
    fix = f"test ! -e packages/core/dist && pnpm -r build && sed -i 's/1/1 + 1/' {source}"
    assert outcomes(repo, fix) == ["passed"]


@needs("npm")
@pytest.mark.parametrize(
    ("manager", "sibling"),
    [
        ("yarn@4.9.2", "workspace:^"),  # with Plug'n'Play, its default
        ("yarn@1.22.22", "1.0.0"),
    ],
)
def test_a_yarn_workspace(host, manager, sibling):
    files = workspace(manager, sibling, workspaces=["packages/*"])
    files[APP_TEST] = node_test('require("@sample/core").n')
    source = "packages/core/src/index.js"
    testbed, report = planned(files | {source: "exports.n = 2;"}, APP_TEST, host)
    assert report.passed == {f"{APP_TEST}::n"}
    assert "1 == 2" in testbed.test(tree(files), Selection()).failed[f"{APP_TEST}::n"]


@needs("npm")
@pytest.mark.parametrize(("linker", "is_found"), [("pnp", False), ("node-modules", True)])
def test_an_undeclared_package_is_found_only_if_yarn_would_find_it(host, linker, is_found):
    files = {
        "package.json": {"packageManager": "yarn@4.9.2", "dependencies": {"is-even": "1.0.0"}},
        ".yarnrc.yml": f"nodeLinker: {linker}",
        "n.test.js": node_test('require("is-even")(0) + 1'),
    }
    testbed, report = planned(files, "n.test.js", host)
    assert report.passed
    files["n.test.js"] = node_test('require("is-odd")(1) + 1')
    assert bool(testbed.test(tree(files), Selection()).passed) == is_found


@needs("npm")
def test_a_build_that_fails_is_the_cause_shown_or_fails_the_edit(host):
    files = workspace(None, "*", workspaces=["packages/*"])
    files[APP_TEST] = node_test('require("@sample/core").n')
    source = "packages/core/src/index.js"
    testbed, _ = planned(files | {source: "exports.n = 2;"}, APP_TEST, host)
    assert testbed.run_other_steps(tree(files | {source: "exports.n = 2;"})).is_green
    assert not testbed.run_other_steps(tree(files | {source: "exports.n = 2; // BAD"})).is_green
    files["packages/core/package.json"]["scripts"]["build"] = "node -e 'compile()'"
    with pytest.raises(SetupError, match=r"build fails: ReferenceError: compile.*`tests\.setup`"):
        planned(files, APP_TEST, host)


@needs("npm")
def test_a_siblings_committed_output_is_built_again(host):
    files = workspace(None, "*", workspaces=["packages/*"])
    files["packages/core/package.json"]["scripts"]["build"] = "cp src/index.js dist"
    files["packages/core/dist/index.js"] = "exports.n = 2;"
    files[APP_TEST] = node_test('require("@sample/core").n')
    testbed, _ = planned(files | {"packages/core/src/index.js": "exports.n = 2;"}, APP_TEST, host)
    assert testbed.test(tree(files), Selection()).failed


@needs("npm")
def test_a_build_is_not_taken_for_a_linter_by_its_arguments_or_its_name(host):
    build = "sh docker/lint.sh --format cjs"
    test = "npx eslint . && tsc -p . --noEmit && npm run format && node --test"
    files = {
        "package.json": {"scripts": {"test": test, "format": build}},
        "docker/lint.sh": "cp src/n.js lib",
        "n.test.js": node_test('require("./lib/n")'),
    }
    right, wrong = "module.exports = 2;", "module.exports = 1;"
    testbed, _ = planned(files | {"src/n.js": right, "lib/n.js": right}, "n.test.js", host)
    assert testbed.spec.build == build
    assert testbed.test(tree(files | {"src/n.js": right, "lib/n.js": wrong}), Selection()).passed
    assert testbed.test(tree(files | {"src/n.js": wrong, "lib/n.js": right}), Selection()).failed


@pytest.mark.quick
def test_a_build_is_repeated_exactly_without_running_it(tmp_path):
    start, results = tree({"old/a": "", "edited": "1", "kept": ""}), []
    script = "rm -r old; ln -s kept old; echo 2 > edited; mkdir -p new/empty; install kept new/run"

    def run():
        return Finished(subprocess.call(script, shell=True, cwd=tmp_path / "first"), "", 0, None)

    for folder, how in [(tmp_path / "first", run), (tmp_path / "second", pytest.fail)]:
        write_tree(start, folder)
        building.build(folder, tmp_path, how)
        results.append(read_changes(start, folder))
        assert (folder / "new/empty").is_dir()
    assert results[0] == results[1]
    assert results[0].keys() == {"old", "old/a", "edited", "new/run"}


def tarball(manifest):
    data, text = io.BytesIO(), json.dumps(manifest).encode()
    with tarfile.open(fileobj=data, mode="w") as archive:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text))
    return data.getvalue()


@needs("npm")
def test_a_dependencys_install_script_runs_though_anothers_fails(host):
    scripts = {"a": "exit 1", "b": "echo 'exports.n = 2;' > index.js"}
    files = {"package.json": {"dependencies": {name: f"file:{name}.tar" for name in scripts}}}
    for name, script in scripts.items():
        manifest = {"name": name, "version": "1.0.0", "scripts": {"install": script}}
        files[f"{name}.tar"] = tarball(manifest)
    assert planned(files | {"n.test.js": node_test('require("b").n')}, "n.test.js", host)[1].passed


@needs("npm")
def test_a_copy_of_a_local_package_is_the_trees_own(host):
    files = {
        "web/package.json": {
            "dependencies": {"lib": "file:../lib"},
            "packageManager": "yarn@1.22.22",
        },
        "web/n.test.js": node_test('require("lib").n'),
        "lib/package.json": {"name": "lib", "version": "1.0.0"},
        "lib/index.js": "exports.n = 2;",
    }
    testbed, report = planned(files, "web/n.test.js", host)
    assert report.passed
    assert testbed.test(tree(files | {"lib/index.js": "exports.n = 3;"}), Selection()).failed


@needs("npm")
def test_a_package_that_depends_on_a_sibling_finds_it_in_the_tree(tmp_path):
    installed, own = tmp_path / "installed", tmp_path / "tree"
    packages = {"a": {"b": "*"}, "b": {"core": "*"}, "c": {}}
    for name, needed in packages.items():
        code = "".join(f'module.exports = require("{other}");' for other in needed)
        files = {"package.json": {"peerDependencies": needed}, "index.js": code}
        write(installed / "node_modules" / name, texts(files))
    write(installed, {"core/package.json": "{}"})
    (installed / "node_modules/core").symlink_to("../core")
    write(own, {"core/index.js": "module.exports = 'mine';"})
    modules.populate(own, installed, modules.Modules.read(installed, ["", "core"]).entries())
    assert subprocess.check_output(["node", "-p", "require('a')"], cwd=own) == b"mine\n"
    assert (own / "node_modules/c").is_symlink()


@pytest.mark.quick
def test_nothing_is_written_through_a_link_in_the_tree(tmp_path):
    write(
        tmp_path / "installed", {"app/node_modules/a/index.js": "", "node_modules/a/index.js": ""}
    )
    for folder in ("tree", "outside"):
        (tmp_path / folder).mkdir()
    for name in ("app", "node_modules"):
        (tmp_path / "tree" / name).symlink_to(tmp_path / "outside")
    entries = modules.Modules.read(tmp_path / "installed", ["", "app"]).entries()
    modules.populate(tmp_path / "tree", tmp_path / "installed", entries)
    assert entries
    assert not list((tmp_path / "outside").iterdir())


@pytest.mark.quick
def test_no_source_goes_into_an_installation():
    files = workspace(None, workspaces=["packages/*"], bin="cli.js", dependencies={"a.js": "1"})
    files |= {
        "cli.js": "#!/bin/sh\nSOLVED",
        "a.js": "SOLVED",
        "packages/core/dist/index.js": "SOLVED",
    }
    inputs = Workspace.at(tree(files), "").inputs()
    assert inputs["cli.js"].text() == "#!/bin/sh\n"
    assert not any("SOLVED" in blob.text() for blob in inputs.values())


MOCHA = {
    "package.json": {
        "devDependencies": {"mocha": "^10"},
        "scripts": {
            "pretest": "cp -r src out",
            "test": "export A=1 && npm run unit -- --bail",
            "unit": "B=1 mocha -R dot 'out/test/*.js' | cat",
        },
    },
    "src/test/0.js": "global.n = Number(process.env.A) + Number(process.env.B);",
    "src/test/other.js": 'it("fails", () => { throw new Error("other"); });',
    "src/test/n.js": """
        describe("n", () => {
          it("is three", () => require("assert").equal(n, 3));
          it("is two", () => require("assert").equal(n, 2));
          it("is skipped");
          describe("set up", () => {
            before(() => { throw new Error("no database"); });
            it("never runs", () => {});
          });
        });
    """,
}


@needs("npm")
def test_mocha_runs_as_the_script_does_on_compiled_tests(host):
    testbed, report = planned(MOCHA, "src/test/n.js", host)
    assert report.passed == {"src/test/n.js::n::is two"}
    assert "2 == 3" in report.failed["src/test/n.js::n::is three"]
    assert not any("other" in test for test in report.seen)
    assert list(report.skipped) == ["src/test/n.js::n::is skipped"]
    assert "no database" in report.failure("src/test/n.js::n::set up::never runs")
    broken = testbed.test(tree(MOCHA | {"src/test/0.js": "require('gone')"}), Selection())
    assert "Cannot find module 'gone'" in broken.failure("src/test/n.js::n::is two")


# For each tool: its version, and a file whose test `good` passes and whose test `bad` fails.
TAP = {
    "tape": (
        "^5",
        'const test = require("tape"); test("good", (t) => { t.ok(1); t.end(); });'
        'test("bad", (t) => { t.ok(1); %s; t.equal(1, 2); t.end(); });',
    ),
    "jasmine": (
        "^5",
        'it("good", () => expect(1).toBe(1)); it("bad", () => { %s; expect(1).toBe(2); });',
    ),
}


@needs("npm")
@pytest.mark.parametrize("tool", TAP)
def test_a_tool_that_prints_tap(host, tool):
    version, code = TAP[tool]
    manifest = {"devDependencies": {tool: version}, "scripts": {"test": f"{tool} 'test/*.js'"}}
    files = {
        "package.json": manifest,
        "test/a.js": code % "",
        "test/b.js": code % "process.kill(process.pid, 9)",
    }
    report = Testbed.open(draft(files, "test/a.js"), tree(files), host).test(
        tree(files), Selection()
    )
    assert report.passed == {"test/a.js::good"}
    assert "2" in report.failed["test/a.js::bad"]
    assert list(report.uncollected) == ["test/b.js"]


@needs("npm")
@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"package.json": "{,}"}, "package.json is broken"),
        ({"package-lock.json": "<<<<<<< HEAD"}, "package-lock.json is broken"),
        ({"package.json": {"workspaces": ["a"]}, "a/package.json": ""}, "a/package.json is broken"),
        (
            {"pnpm-lock.yaml": "a: [", "package.json": {"packageManager": "pnpm@9.15.9"}},
            "pnpm-lock",
        ),
        ({"yarn.lock": "a: [", "package.json": {"packageManager": "yarn@4.9.2"}}, "yarn.lock is"),
        (
            {
                "yarn.lock": 'a@1:\n  version "1\n{',
                "package.json": {"packageManager": "yarn@1.22.22"},
            },
            "lock",
        ),
    ],
)
def test_a_broken_manifest_or_lock_stops_the_installation(host, files, named):
    with pytest.raises(SetupError, match=named):
        planned({"package.json": {}, "n.test.js": node_test(2)} | files, "n.test.js", host)


@needs("npm")
@pytest.mark.parametrize("manager", ["yarn@1.22.22", "yarn@4.9.2"])
def test_yarns_progress_does_not_hide_its_error(host, manager):
    manifest = {"packageManager": manager, "dependencies": {"gone": "file:./gone.tgz"}}
    with pytest.raises(SetupError, match=r"^yarn says: (error|\S+ YN0001:) .*gone\.tgz"):
        planned({"package.json": manifest, "n.test.js": node_test(2)}, "n.test.js", host)


@needs("npm")
def test_a_broken_package_json_is_not_taken_for_an_unknown_runner(repo):
    after = {"n.js": "2", "n.test.js": "it('n', () => {});"}
    skipped = mine_one(repo, {"package.json": '{"scripts": {"test": "jest"},}', "n.js": "1"}, after)
    assert "package.json is broken" in skipped.detail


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


@needs("npm")
def test_a_node_that_is_too_old_is_replaced_or_named(repo, host, tmp_path, monkeypatch):
    monkeypatch.setattr(node, "_CONDAS", [])
    files = {"package.json": {"engines": {"node": ">=998"}}, "n.test.js": node_test("future()")}
    with pytest.raises(SetupError, match=r"needs Node >=998.*nodejs=998.*future is not defined"):
        planned(files, "n.test.js", host)
    monkeypatch.setenv("HOME", str(tmp_path))
    newer = tmp_path / ".nvm/versions/node/v999.0.0/bin/node"
    write(newer.parent, {"node": '#!/bin/sh\necho "v999.0.0 $0"'})
    newer.chmod(0o755)
    assert node.find([">=999"], host).program == newer


@needs("npm")
def test_ranges_agree_with_npms_own_reading():
    npm = Path(shutil.which("npm")).resolve().parents[1]
    ranges = ["^22.11 || ^24 || >=26", ">= 18.17.0 <25", "20.x", "~20.5.1", "18 - 22", "*", "<= 22"]
    versions = [[major, minor, 0] for major in (16, 18, 20, 22, 24, 26) for minor in (0, 5, 12, 20)]
    code = f"""
        const {{ ltr, satisfies }} = require("semver");
        JSON.stringify({ranges}.flatMap((range) => {versions}.map((version) =>
          [range, version, ltr(version.join("."), range), satisfies(version.join("."), range)])));
    """
    found = json.loads(subprocess.check_output(["node", "-p", code], cwd=npm))
    for versions, version, is_below, is_allowed in found:
        if is_below or is_allowed:
            assert node.is_too_old(tuple(version), versions) == is_below, (version, versions)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({"package-lock.json": ""}, None),
        (
            {"package.json": {"packageManager": "pnpm@9.1.0+sha512.ab"}, "yarn.lock": ""},
            "pnpm@9.1.0",
        ),
        ({"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8"),
        ({"pnpm-lock.yaml": "", "package.json": {"engines": {"pnpm": "^9"}}}, "pnpm@^9"),
        ({"pnpm-lock.yaml": "", "package.json": {"engines": {"pnpm": ">=8"}}}, "pnpm@10"),
        ({"yarn.lock": "# yarn lockfile v1"}, "yarn@1"),
        ({"yarn.lock": "__metadata:\n  version: 6"}, "@yarnpkg/cli-dist@3"),
        ({"package.json": {"packageManager": "yarn@git+ssh://elsewhere"}}, "yarn@1"),
        ({"package.json": {"devEngines": {"packageManager": {"name": "bun"}}}}, "bun@1"),
    ],
)
def test_the_manager_is_the_one_that_the_project_asks_for(files, source):
    manager = manager_of(Workspace.at(tree({"package.json": {}} | files), ""))
    assert next(iter(manager.sources), None) == source


@pytest.mark.quick
@pytest.mark.parametrize(
    ("folder", "roots"),
    [("a/b/c", [""]), ("a/old", ["a/old", ""]), ("site", ["site"]), ("loose", ["loose", ""])],
)
def test_what_is_installed_for_a_package(folder, roots):
    files = {
        "package.json": {"workspaces": {"packages": ["./a/**", "!a/old"]}},
        "site/yarn.lock": "",
    }
    assert roots_above(tree(files | {f"{folder}/package.json": {}}), folder) == roots


@pytest.mark.quick
@pytest.mark.parametrize(
    ("root", "member", "chosen"),
    [
        ({"scripts": {"test": "vitest"}}, {}, [("vitest", "", 2)]),
        ({"scripts": {"test": "node -x node_modules/vitest/cli.js"}}, {}, [("vitest", "", 2)]),
        ({"devDependencies": {"jest": "*"}, "jest": {}}, {}, [("jest", "", 2)]),
        ({"devDependencies": {"ava": "*"}}, {}, [("tap", "a", 1), ("tap", "b", 1)]),
        (
            {"scripts": {"test": "turbo run test"}},
            {"scripts": {"test": "cross-env A=1 craco test"}},
            [("jest", "a", 1), ("jest", "b", 1)],
        ),
    ],
)
def test_tests_start_where_the_script_or_the_settings_are(root, member, chosen):
    files = {"package.json": root | {"workspaces": ["*"]}, "a/n.test.js": "", "b/n.test.js": ""}
    files |= {"a/package.json": member, "b/package.json": member}
    found = projects_of(tree(files), ["a/n.test.js", "b/n.test.js"], None)
    assert [(spec.runner, spec.folder, len(own)) for spec, own in found] == chosen


@pytest.mark.quick
@pytest.mark.parametrize(
    ("script", "commands"),
    [
        ("npm run a -- -x && yarn b", ["pre", "A=1 one -x", "two ';'", "x"]),
        (
            "dotenv -e .env -- pnpm run a",
            ["dotenv -e .env -- pre", "dotenv -e .env -- env A=1 one"],
        ),
        ("run-s b c:*", ["two ';'", "x", "three"]),
        ("cd sub && npm run a", ["cd sub && npm run a"]),
        ("turbo run b; npm run b -w x; npm test", ["turbo run b", "npm run b -w x", "npm test"]),
    ],
)
def test_calls_between_scripts_are_followed(script, commands):
    scripts = {"test": script, "prea": "pre", "a": "A=1 one", "b": "two ';' && x", "c:d": "three"}
    assert [step.command for step in steps_of({"scripts": scripts}, "test")] == commands


WORDS = [
    "npm run ",
    "yarn ",
    "run-s ",
    "a",
    "b",
    "*",
    " ",
    "&&",
    ";",
    "'",
    '"',
    "\\",
    "(",
    "{",
    "|",
]


@pytest.mark.quick
@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=12).map("".join), min_size=3, max_size=3))
def test_any_script_or_glob_can_be_read(codes):
    for step in steps_of({"scripts": dict(zip(["test", "a", "b"], codes, strict=True))}, "test"):
        assert step.text.strip()
        assert step.text.startswith(first_command(step.text))
    assert matches("a", codes[0]) in (
        False,
        "/" not in codes[0] and bool(set("a*") & set(codes[0])),
    )
