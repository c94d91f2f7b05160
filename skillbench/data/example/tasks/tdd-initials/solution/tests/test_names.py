import names


def test_full_name():
    assert names.full_name("a", "b") == "a b"


def test_initials():
    assert names.initials("red fox") == "RF"
