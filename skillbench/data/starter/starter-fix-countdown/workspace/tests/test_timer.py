import timer


def test_countdown():
    assert timer.countdown(3) == [3, 2, 1]
    assert timer.countdown(1) == [1]
