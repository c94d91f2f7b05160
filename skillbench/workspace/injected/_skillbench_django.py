"""A pytest plugin that runs the tests inside the project's `manage.py test`. PYTEST_DONT_REWRITE

So the project's own runner sets up Django and the test databases. Only two of its steps are
pytest's: finding the tests, and running them. With pytest-django installed, this does nothing.
"""

import os
import runpy
import sys
import traceback
import unittest
from contextlib import suppress
from importlib import import_module
from typing import Any

import pytest

_session: Any = None


def pytest_configure(config: Any) -> None:
    if "pytest_django.plugin" not in sys.modules:
        config.addinivalue_line("python_files", "test*.py")
        config.pluginmanager.register(_Manager())


class _Manager:
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True  # put off until Django is set up

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        global _session
        _session = session
        session.config.pluginmanager.unregister(self)
        try:
            _manage(
                str(session.config.rootdir), "test", "--noinput", f"--testrunner={__name__}.Runner"
            )
        except (Exception, SystemExit):  # such as bad settings, or a migration that fails
            report = pytest.CollectReport("", "failed", traceback.format_exc(), [])
            session.config.hook.pytest_collectreport(report=report)
        return True


def _manage(folder: str, *arguments: str) -> None:
    script = os.environ.get("SKILLBENCH_MANAGE")
    # With --traceback, a failed system check is raised, and not just printed.
    sys.argv = [script or "manage.py", *arguments, "--traceback"]
    try:
        if script:
            runpy.run_path(os.path.join(folder, script), run_name="__main__")
        else:
            import_module("django.core.management").execute_from_command_line()
    except SystemExit as ending:
        if ending.code:
            raise


class _WithPytest:
    def build_suite(self, *arguments: object, **options: object) -> unittest.TestSuite:
        """One stand-in for each class of tests, from which Django learns the databases to make."""
        django = import_module("django.test")

        class Plain(django.TestCase):  # type: ignore[name-defined,misc]
            """For tests that don't say what they use, and so mustn't meet the real database."""

            databases = "__all__"

        def class_of(item: Any) -> Any:
            found = getattr(item, "cls", None)
            return found if found and issubclass(found, django.SimpleTestCase) else Plain

        def empties_the_database(item: Any) -> bool:
            is_kind = [
                issubclass(class_of(item), k) for k in (django.TransactionTestCase, django.TestCase)
            ]
            return is_kind == [True, False]

        _session.config.hook.pytest_collection(session=_session)
        _session.items.sort(key=empties_the_database)  # those go last, as in Django's own order
        return unittest.TestSuite(kind() for kind in dict.fromkeys(map(class_of, _session.items)))

    def run_suite(self, *arguments: object, **options: object) -> unittest.TestResult:
        # How pytest stops early, as at `--maxfail`. manage.py would take it for a crash.
        with suppress(_session.Failed):
            _session.config.hook.pytest_runtestloop(session=_session)
        return unittest.TestResult()  # pytest has reported the failures


def __getattr__(name: str) -> Any:
    """`Runner` extends the one in the settings, which can't be read until `manage.py` has begun."""
    if name != "Runner":
        raise AttributeError(name)
    settings = import_module("django.conf").settings
    return type(name, (_WithPytest, import_module("django.test.utils").get_runner(settings)), {})
