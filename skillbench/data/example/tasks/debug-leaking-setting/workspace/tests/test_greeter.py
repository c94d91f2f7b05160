import greeter


def test_chosen_greeting():
    assert greeter.greet("world", word="Hi") == "Hi, world"


def test_default_greeting():
    assert greeter.greet("world") == "Hello, world"
