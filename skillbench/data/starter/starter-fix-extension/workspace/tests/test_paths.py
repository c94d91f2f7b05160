import paths


def test_extension():
    assert paths.extension("a.txt") == "txt"
