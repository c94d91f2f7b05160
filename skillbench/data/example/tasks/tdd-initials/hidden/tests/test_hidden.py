import names


def test_initials():
    assert names.initials("big grey owl") == "BGO"
    assert names.initials("ant") == "A"
