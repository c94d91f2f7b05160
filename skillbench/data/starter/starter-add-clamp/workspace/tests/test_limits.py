import limits


def test_is_within():
    assert limits.is_within(2, 1, 3)
