import limits


def test_clamp():
    assert [limits.clamp(n, 1, 3) for n in (0, 2, 9)] == [1, 2, 3]
