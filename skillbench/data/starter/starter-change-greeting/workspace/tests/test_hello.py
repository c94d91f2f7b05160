import hello


def test_greet():
    assert hello.greet("world") == "Hello, world!"
