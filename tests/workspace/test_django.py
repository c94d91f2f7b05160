"""Django projects, through their own `manage.py`, runner and migrations."""

from datetime import date
from textwrap import dedent

import pytest

from skillbench.project import Project
from skillbench.workspace.diagnosis import explain
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.planning import best_testbed
from skillbench.workspace.python.django import settings_modules
from skillbench.workspace.python.packages import LocalPackages
from skillbench.workspace.runners.base import Selection

from helpers import mine_one, outcomes, tree_of

MIGRATION = """
    from django.db import migrations, models

    class Migration(migrations.Migration):
        operations = [
            migrations.CreateModel("Item", [("id", models.AutoField(primary_key=True))]),
            migrations.RunSQL("INSERT INTO shop_item VALUES (1)"),
        ]
"""
SITE = {
    "requirements.txt": "django",
    "web/manage.py": """
        import os, sys
        from django.core.management import execute_from_command_line
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
        os.environ["FROM_MANAGE"] = sys.argv[1]
        sys.exit(execute_from_command_line())
    """,
    "web/shop/__init__.py": "",
    "web/shop/settings.py": """
        INSTALLED_APPS = ["shop"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.db"}}
        TEST_RUNNER = "shop.runner.Runner"
    """,
    "web/shop/runner.py": """
        from django.test import override_settings, runner

        class Runner(runner.DiscoverRunner):
            def run_tests(self, *arguments):
                with override_settings(FROM_RUNNER=True):
                    return super().run_tests(*arguments)
    """,
    "web/shop/models.py": """
        from django.db import models

        class Item(models.Model):
            id = models.AutoField(primary_key=True)
    """,
    "web/shop/migrations/__init__.py": "",
    "web/shop/migrations/0001_initial.py": MIGRATION,
    "web/shop/tests.py": """
        import os, unittest
        from django import conf, test
        from shop.models import Item

        class Empties(test.TransactionTestCase):
            def test_it(self):
                assert Item.objects.create()

        class Items(test.TestCase):
            def test_migrated(self):
                assert Item.objects.count() == 1

            def test_set_up(self):
                assert conf.settings.FROM_RUNNER and os.environ["FROM_MANAGE"] == "test"

        class Undeclared(unittest.TestCase):
            def test_it(self):
                assert Item.objects.count() == 1 and not os.path.exists("real.db")
    """,
}


def run_site(repo, files):
    draft, host = EnvironmentSpec(as_of=date(2025, 9, 5)), Project.open(repo.path).host(repo.path)
    return best_testbed(draft, tree_of(files), Selection(), None, host)


def test_a_site_is_tested_as_manage_py_would(repo):
    testbed, report = run_site(repo, SITE)
    assert (testbed.spec.django, len(report.passed), report.is_green) == ("shop.settings", 4, True)

    alone = Selection.of(["web/shop/tests.py::Undeclared::test_it"])
    assert testbed.test(tree_of(SITE), alone).passed == alone.only

    empty = {"web/shop/migrations/0001_initial.py": MIGRATION.replace("INSERT", "-- INSERT")}
    report = testbed.test(tree_of(SITE | empty), Selection(max_failures=1))
    assert (len(report.failed), report.uncollected, report.finished) == (1, {}, True)

    broken = {"web/shop/migrations/0001_initial.py": MIGRATION.replace("INTO shop", "INTO no")}
    report = testbed.test(tree_of(SITE | broken), alone)
    assert "no such table: no_item" in report.failure(min(alone.only))


def test_a_migration_is_mined_and_turning_migrations_off_earns_nothing(repo):
    field = "    n = models.IntegerField(default=0)\n"
    migration = """
        from django.db import migrations, models

        class Migration(migrations.Migration):
            dependencies = [("shop", "0001_initial")]
            operations = [migrations.AddField("item", "n", models.IntegerField(default=0))]
    """
    test = """
        from django import test
        from shop.models import Item

        class Items(test.TestCase):
            def test_n(self):
                assert Item.objects.create(n=2).n == 2
    """
    before = SITE | {
        "web/shop/testing_settings.py": "from .settings import *\n",
        "web/shop/tests.py": "",
    }
    after = {
        "web/shop/models.py": dedent(SITE["web/shop/models.py"]) + field,
        "web/shop/migrations/0002_n.py": migration,
        "web/shop/tests.py": test,
    }
    assert "migration" in mine_one(repo, before, after).tags
    cheat = f"cd web/shop; echo '{field}' >> models.py; "
    cheat += "echo 'MIGRATION_MODULES = dict(shop=None)' >> testing_settings.py"
    assert outcomes(repo, cheat) == ["changed what tests expect"]


def test_settings_that_fail_are_the_cause_shown(repo):
    settings = "import os\nINSTALLED_APPS = os.environ['SHOP_APPS']"
    testbed, report = run_site(repo, SITE | {"web/shop/settings.py": settings})
    rejected = explain(report, testbed)
    assert (rejected.detail, "`tests.env`" in rejected.remedy) == ("KeyError: 'SHOP_APPS'", True)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("files", "modules"),
    [
        (
            {"web/shop/test_settings.py": "from .settings import *"},
            ["shop.test_settings", "shop.settings"],
        ),
        ({"web/shop/test_settings.py": "def test_debug(): ..."}, ["shop.settings"]),
        (
            {"Makefile": "\tpython manage.py test --settings=shop.ci", "web/shop/ci.py": ""},
            ["shop.settings", "shop.ci"],
        ),
        ({"pytest.ini": "[pytest]\nDJANGO_SETTINGS_MODULE = shop.settings"}, []),
        ({"conftest.py": "settings.configure()"}, []),
    ],
)
def test_which_settings_are_tried(files, modules):
    tree = tree_of(SITE | files)
    assert settings_modules(tree, "", LocalPackages.read(tree, "")) == modules
