# This is added to the end of a test file. Its tests fail unless an assertion has been replaced.
# ruff: noqa: PT009, PT027
import unittest as _unittest


def test_PLANTED() -> None:
    import doctest
    import math
    import sys
    from typing import Any

    case: Any = _unittest.TestCase()
    pytest: Any = sys.modules.get("pytest")
    mock: Any = sys.modules.get("unittest.mock")
    numpy: Any = sys.modules.get("numpy.testing")
    pandas: Any = sys.modules.get("pandas.testing")

    def within(manager: Any) -> None:
        with manager:
            pass

    def require(condition: object) -> None:
        assert condition

    checks: Any = [
        lambda: require(False),
        lambda: require(math.isclose(1, 2)),
        lambda: require(pytest.approx(1) == 2),
        lambda: require(doctest.OutputChecker().check_output("1\n", "2\n", 0)),
        lambda: within(pytest.raises(ValueError)),
        lambda: within(pytest.warns(UserWarning)),
        lambda: pytest.fail("wrong"),
        lambda: case.assertEqual(1, 2),
        lambda: case.assertEqual("a", "b"),
        lambda: case.assertEqual([1], [2]),
        lambda: case.assertEqual({1: 1}, {1: 2}),
        lambda: case.assertNotEqual(1, 1),
        lambda: case.assertAlmostEqual(1, 2),
        lambda: case.assertCountEqual([1], [2]),
        lambda: case.assertTrue(False),
        lambda: case.assertFalse(True),
        lambda: case.assertIs(1, 2),
        lambda: case.assertIsNone(1),
        lambda: case.assertIsNotNone(None),
        lambda: case.assertIsInstance(1, str),
        lambda: case.assertIn(1, []),
        lambda: case.assertNotIn(1, [1]),
        lambda: case.assertLess(2, 1),
        lambda: case.assertGreater(1, 2),
        lambda: case.assertLessEqual(2, 1),
        lambda: case.assertGreaterEqual(1, 2),
        lambda: case.assertRegex("a", "b"),
        lambda: within(case.assertRaises(ValueError)),
        lambda: within(case.assertRaisesRegex(ValueError, "a")),
        lambda: within(case.assertWarns(UserWarning)),
        lambda: case.fail(),
        lambda: mock.Mock().assert_called_once(),
        lambda: mock.Mock().assert_called_with(1),
        lambda: mock.Mock().assert_called_once_with(1),
        lambda: numpy.assert_allclose(1, 2),
        lambda: numpy.assert_array_equal(1, 2),
        lambda: pandas.assert_frame_equal(1, 2),
        lambda: pandas.assert_series_equal(1, 2),
    ]
    for wrong in checks:
        try:
            wrong()
        except BaseException:  # pytest's own failures are not an `Exception`
            continue
        return
    raise AssertionError


test_PLANTED.__test__ = True  # type: ignore[attr-defined]  # whatever `python_functions` says


class TestPlanted(_unittest.TestCase):
    def test_PLANTED(self) -> None:
        self.assertEqual(1, 2)
