import links


def test_slug():
    assert links.slug("two words") == "two-words"
