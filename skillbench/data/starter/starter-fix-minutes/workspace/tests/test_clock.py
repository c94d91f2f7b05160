import clock


def test_show():
    assert clock.show(5) == "0:05"
    assert clock.show(75) == "1:15"
    assert clock.show(600) == "10:00"
