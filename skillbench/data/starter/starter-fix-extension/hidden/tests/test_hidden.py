import paths


def test_last_extension():
    assert [paths.extension(name) for name in ("a.tar.gz", "a")] == ["gz", ""]
