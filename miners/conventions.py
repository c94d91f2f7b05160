"""How tests are named and written in languages other than Python, JavaScript, Go and Rust.

A name alone often misleads: `test/test_helper.rb` holds no test, and `ABTest.java` may be source.
In doubt, the file's code decides.
"""

import posixpath
import re
from functools import lru_cache

from miners import code
from miners.tree import Blob

# A folder of data for tests, whose files are not tests whatever their names.
FIXTURES = re.compile(
    r"(^|/)(testdata|(tests?|specs?|__tests__)/(.+/)?_*fixtures?_*|src/\w+/resources)/", re.I
)
# A source set of Maven's or Gradle's that is for tests, such as `src/integrationTest/kotlin/`.
JVM_TESTS = re.compile(r"(^|/)src/(test|\w+Test)\w*/(java|kotlin|scala|groovy|resources)/")

_JVM_SOURCE = re.compile(r"(^|/)src/(main|\w+Main)/")
_SOURCE_FOLDER = re.compile(r"(^|/)(app|lib)/(.+/)?[^/]*(test|spec)[^/]*/", re.IGNORECASE)
_TEST_FOLDER = re.compile(r"(?i:(.*[._-])?((unit)?tests?|specs?)([_-].*)?)|.*[a-z]Tests?|x?t")
_HELPER_FOLDER = re.compile(r"(?i)(^|/)(helpers?|support|shared\w*|utils?|data|mocks|assets)/")
_HELPER_NAME = re.compile(
    r"(?i)help|util|support|setup|common|config|fixture|base|abstract|data|case|runner|main"
)
_ENDS_AS_TEST = re.compile(r".*([_.-](tests?|spec|unittest|SUITE)|\w(Tests?|Spec|IT|Suite))")
_STARTS_AS_TEST = re.compile(r"(tests?|spec|tc)([_-].*)?|Test([A-Z].*)?")
_ONLY_FOR_TESTS = (".bats", ".phpt")
_BY_NAME_ALONE = (".sh", ".c", ".cc", ".cpp", ".lua", ".dart")  # where a test may be any program
_HEADERS = (".h", ".hh", ".hpp")
_DECLARES_A_TEST = re.compile(
    r"""^[ \t]*+(
      @(\w+\.)*+(Test|\w+Test|TestFactory|Theory|Property)\b  # JUnit, TestNG, Swift
    | \#?\[(Test|TestCase|TestMethod|Fact|Theory)\b  # C#, PHP
    | ((public|final|async)\ )*(def|func|function|void)\ test(?!_?[dD]ata)\w+
    | (\w+\.)?(it|test|describe|specify|scenario|should|testWidgets)[ (]\ ?["']
    | (RSpec\.)?describe[ (][A-Z]
    | (TEST|TEST_[FP]|TEST_CASE|START_TEST|RUN_TEST|BOOST_AUTO_TEST_CASE)\(
    | (class|object)\ \w+\ ?(extends|:)\ (\w+\.)*+(\w+(Spec|Suite)|Specification)\b
    )""",
    re.MULTILINE | re.VERBOSE,
)


def holds_tests(folder_name: str) -> bool:
    """Whether a folder is named as one for tests: `spec`, `Shop.Tests`, `t` and the like."""
    return bool(_TEST_FOLDER.fullmatch(folder_name))


def is_test_module(path: str, blob: Blob | None) -> bool:
    """Whether a runner could be given this file. With no `blob`, its path alone decides."""
    folder, name = posixpath.split(path)
    stem, suffix = posixpath.splitext(name)
    if suffix in _ONLY_FOR_TESTS:
        return not FIXTURES.search(path)
    if not (code.is_code(path) or suffix == ".t") or suffix in _HEADERS:
        return False
    if FIXTURES.search(path) or _JVM_SOURCE.search(path):
        return False
    ends_as_test = bool(_ENDS_AS_TEST.fullmatch(stem))
    if not any(map(holds_tests, folder.split("/"))):
        return ends_as_test and (suffix in _BY_NAME_ALONE or _declares_tests(stem, blob))
    if not ends_as_test and _HELPER_FOLDER.search(path):
        return False
    is_in_source = _SOURCE_FOLDER.search(path) and not JVM_TESTS.search(path)
    if is_in_source and suffix not in _BY_NAME_ALONE:  # as in `app/models/lab_tests/`
        return _declares_tests(stem, blob)
    is_named = ends_as_test or suffix == ".t" or _STARTS_AS_TEST.fullmatch(stem)
    # Java's and PHP's helpers are often named `TestThing`, and a test's name may say it all.
    is_doubtful = _HELPER_NAME.search(stem) or (stem.startswith("Test") and not ends_as_test)
    is_doubtful = is_doubtful and not (ends_as_test and stem.islower())
    return bool(is_named and not is_doubtful) or _declares_tests(stem, blob)


@lru_cache(maxsize=8192)  # most commits leave most files as they were
def _declares_tests(stem: str, blob: Blob | None) -> bool:
    text = blob.text() if blob else ""
    if re.search(rf"\babstract class {re.escape(stem)}\b", text):
        return False
    inherits_tests = stem.endswith("Test") and re.search(
        rf"{re.escape(stem)} extends \w*Test", text
    )
    return bool(inherits_tests or _DECLARES_A_TEST.search(text))
