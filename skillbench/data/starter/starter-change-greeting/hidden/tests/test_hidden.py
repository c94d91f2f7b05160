import hello


def test_other_greeting():
    assert hello.greet("world", greeting="Hi") == "Hi, world!"
