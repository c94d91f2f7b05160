import lists


def test_first():
    assert lists.first([4, 5]) == 4
