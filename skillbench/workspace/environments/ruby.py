"""A Ruby project's gems, installed once by Bundler."""

import os
import posixpath
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from miners.manifests import text_at
from miners.tree import Blob, Tree, subtree
from skillbench.text import one_line, some
from skillbench.workspace.environments.base import Environment, files_under
from skillbench.workspace.environments.cache import SetupError, run_tool
from skillbench.workspace.environments.fallback import warn_of_fallback
from skillbench.workspace.environments.installer import users_file
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.runners.base import plain_file
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.temporary import temporary_folder
from skillbench.workspace.trees import start_repository, write_tree

_LOCKS = {"Gemfile": "Gemfile.lock", "gems.rb": "gems.locked"}
_INPUT = re.compile(r"(^|/)(Gemfile[^/]*|gems\.(rb|locked)|[^/]*\.gem(spec|file)?|\.ruby-version)$")
_FRAMEWORK_FILE = re.compile(r"(?:^|/)(?:lib|test|spec)/((?:minitest|rspec|bundler|rake)\b.*)")
_OUT_OF_REACH = re.compile(r"Could not (fetch specs|reach|download gem)|Gem::RemoteFetcher")
_GROUPS = re.compile(r"""^(BUNDLE_(?:WITH|WITHOUT|ONLY)): ["']?([\w: -]*)""", re.MULTILINE)
# Gems go in GEM_HOME and a lock may be brought up to date, whatever the user's settings say.
_BUNDLER = {"BUNDLE_PATH__SYSTEM": "true", "BUNDLE_APP_CONFIG": ".bundle/unused"}
_BUNDLER |= dict.fromkeys(["BUNDLE_FROZEN", "BUNDLE_DEPLOYMENT", "BUNDLE_CLEAN"], "false")
_BUNDLER |= {"BUNDLE_SILENCE_ROOT_WARNING": "true"}
_BUNDLE = ["-e", 'load Gem.activate_bin_path("bundler", "bundle")', "--"]
_DESCRIBE = """
    puts RUBY_DESCRIPTION, RbConfig.ruby, Gem.path.join(":")
    puts RbConfig::CONFIG.values_at("bindir", "libdir", "rubylibprefix", "rubyhdrdir").join(":")
"""
_INSTALLED_ONLY = "Gemfile.installed"
_LEAVE_OUT = """\
# The project's Gemfile, without the gems that this machine lacks.
eval_gemfile File.expand_path("{gemfile}", __dir__)
@dependencies.reject! {{ |gem| {missing}.include?(gem.name) }}
"""
_LIST_MISSING = """
    gemfile = Bundler::Dsl.new
    gemfile.eval_gemfile(ENV["BUNDLE_GEMFILE"])
    gemfile.dependencies.each do |gem|
      next if gem.source.is_a?(Bundler::Source::Path) && !gem.source.is_a?(Bundler::Source::Git)
      puts "missing #{gem.name}" if Gem::Specification.find_all_by_name(gem.name).empty?
    end
"""


@dataclass(frozen=True)
class Ruby:
    version: str
    program: Path
    gem_path: list[Path]  # where the user's gems are
    folders: list[Path]  # the interpreter's own


class RubyEnvironment(Environment):
    def __init__(self, spec: EnvironmentSpec, tree: Tree, host: Host) -> None:
        self._project, self._host = spec.folder, host
        project = subtree(tree, spec.folder)
        self._ruby = ruby = _find_ruby(text_at(project, ".ruby-version").strip())
        self._gemfile = next((name for name in _LOCKS if name in project), None)
        local = users_file(host.repository / spec.folder / ".bundle/config")
        general = users_file(os.environ.get("BUNDLE_USER_CONFIG"), Path.home() / ".bundle/config")
        self._settings = f"{general}\n{local or text_at(project, '.bundle/config')}"
        variables = "".join(f"\n{name}: {value}" for name, value in _users_variables().items())
        self._groups = dict(_GROUPS.findall(self._settings + variables))
        self._folder = self._bundle(tree) if self._gemfile else None
        installed = [self._folder] if self._folder else []
        self._gem_path = [*(folder / "gems" for folder in installed), *ruby.gem_path]
        self.read = [*installed, *ruby.folders, *ruby.gem_path]
        self.programs = [ruby.program.parent, *(folder / "bin" for folder in self._gem_path)]
        # A released copy of the project could hold the true fix.
        own = {Path(path).stem for path in project if re.fullmatch(r"[\w.-]+\.gemspec", path)}
        patterns = [f"gems/{name}-[0-9]*" for name in own - {"bundler", "rake", "minitest"}]
        self.hidden = [copy for f in self._gem_path for p in patterns for copy in f.glob(p)]
        # So could a download or its docs, and a clone's settings may hold a login.
        self.hidden += [f / name for f in ruby.gem_path for name in ("cache", "doc", "bundler")]

    def generated(self, tree: Tree) -> Tree:
        return files_under(self._folder / "generated") if self._folder else {}

    def variables(self, scratch: Scratch) -> dict[str, str]:
        variables = {"GEM_PATH": os.pathsep.join(map(str, self._gem_path))}
        if self._folder:
            gemfile = scratch.inside / "tree" / self._project / str(self._gemfile)
            variables |= {**_BUNDLER, **self._groups, "BUNDLE_GEMFILE": str(gemfile)}
            variables["GEM_HOME"] = str(self._folder / "gems")  # where gems from git are sought
        return variables

    def shadows(self, path: str) -> bool:
        found = _FRAMEWORK_FILE.search(path)
        gems = (gem for folder in self._gem_path for gem in folder.glob("gems/*"))
        return bool(found and any((gem / "lib" / found[1]).is_file() for gem in gems))

    def _bundle(self, tree: Tree) -> Path:
        """The folder of the project's gems. With no server in reach, the machine's may do."""
        inputs = {path: blob.id for path, blob in tree.items() if _INPUT.search(path)}
        ruby, environments = self._ruby, self._host.environments
        key = ["ruby", ruby.version, list(map(str, ruby.gem_path)), self._project, self._groups]
        try:
            return environments.folder([key, inputs], partial(self._install, tree, False))
        except SetupError as error:
            if not _OUT_OF_REACH.search(error.output):
                raise
            unreachable = error
        gems = sorted(p.name for f in ruby.gem_path for p in f.glob("specifications/*.gemspec"))
        try:
            folder = environments.folder([key, inputs, gems], partial(self._install, tree, True))
        except SetupError as error:
            message = (
                f"{str(unreachable).rstrip('.')}. Name a server in reach with `bundle config set "
                f"--global mirror.all URL`, since the installed gems won't do. {error}"
            )
            raise SetupError(message, error.output) from error
        self._gemfile = _INSTALLED_ONLY
        missing = (folder / "missing").read_text().split()
        lacking = f", without {some(missing)}" if missing else ""
        warn_of_fallback(str(unreachable), f"tests run on the gems that are installed{lacking}")
        return folder

    def _install(self, tree: Tree, is_offline: bool, folder: Path) -> None:
        """A Gemfile is code that may read any of the project's files, so Bundler gets them all."""
        name, made = str(self._gemfile), {}
        with temporary_folder() as copy:
            write_tree(tree, copy)
            start_repository(tree, copy)  # a gemspec often asks git for its files
            project = copy / self._project
            if is_offline:
                said = self._run(["-rbundler", "-e", _LIST_MISSING], project / name, copy, folder)
                missing = sorted(set(re.findall(r"^missing ([\w.-]+)$", said, re.MULTILINE)))
                (folder / "missing").write_text("\n".join(missing))
                text = _LEAVE_OUT.format(gemfile=name, missing=missing)
                name = _INSTALLED_ONLY
                made[name] = Blob.of(text.encode())
                (project / name).unlink(missing_ok=True)  # it could be a link
                write_tree(made, project)
            options = ["--local"] if is_offline else ["--retry=1"]
            self._run([*_BUNDLE, "install", "--quiet", *options], project / name, copy, folder)
            lock = _LOCKS.get(name, f"{name}.lock")
            made[lock] = Blob.of(plain_file(project / lock))
        _remove_downloads(folder / "gems")
        generated = {posixpath.join(self._project, path): blob for path, blob in made.items()}
        write_tree(generated, folder / "generated")

    def _run(self, arguments: list[str], gemfile: Path, copy: Path, folder: Path) -> str:
        ruby = self._ruby
        env = _users_variables() | _BUNDLER | {"BUNDLE_GEMFILE": str(gemfile)}
        env["GEM_HOME"] = str(folder / "gems")
        env["GEM_PATH"] = os.pathsep.join(map(str, ruby.gem_path))
        home = {".bundle/config": self._settings, ".gemrc": users_file(Path.home() / ".gemrc")}
        try:
            return self._host.installer.run(
                [str(ruby.program), "-C", str(gemfile.parent), *arguments],
                copy,
                env=env,
                home=home,
                read=[*ruby.folders, *ruby.gem_path, Path("/etc/gemrc")],
                write=[folder / "gems"],
                first_on_path=[ruby.program.parent],
            )
        except SetupError as error:
            if not error.output:
                raise
            said = re.sub(r"(?m)^(Retrying |Fetching |\s+from /).*", "", error.output)
            said = re.sub(r" due to underlying error\s+<(\S+):\s[^>]*>", r" (\1)", said)
            said = said.replace(f"{copy}/", "").replace(_INSTALLED_ONLY, "Gemfile")
            raise SetupError(f"Bundler says: {one_line(said, 500)}", error.output) from error


def _remove_downloads(gems: Path) -> None:
    """Git keeps the address that it cloned, with the login that Bundler put in it."""
    for parent, folders, _ in os.walk(gems):
        unwanted = {".git", "cache"} if parent == str(gems) else {".git"}
        for name in unwanted.intersection(folders):
            folders.remove(name)
            if not os.path.islink(f"{parent}/{name}"):
                shutil.rmtree(f"{parent}/{name}")


def _users_variables() -> dict[str, str]:
    """Bundler's, which hold its mirrors and logins."""
    names = filter(re.compile(r"(?a)BUNDLE_(?!USER_|PATH$|BIN)\w+").fullmatch, os.environ)
    return {name: os.environ[name] for name in names}


def _find_ruby(wanted: str) -> Ruby:
    """The one on the PATH. A version manager gives the project's own version, if it has that."""
    ask = ["ruby", "-e", _DESCRIBE]
    said = ""
    if re.fullmatch(r"\w[\w.-]*", wanted):
        with temporary_folder() as folder, suppress(SetupError):
            (folder / ".ruby-version").write_text(wanted)
            said = run_tool(ask, folder)
    version, program, *lists = (said or run_tool(ask, Path("/"))).splitlines()[-4:]
    gem_path, folders = ([Path(p) for p in line.split(":") if os.path.isdir(p)] for line in lists)
    return Ruby(version, Path(program), gem_path, folders)
