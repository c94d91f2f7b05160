import lists


def test_unique():
    assert lists.unique([3, 1, 3, 2, 1]) == [3, 1, 2]
