import links


def test_slug_is_lower_case():
    assert links.slug("Two WORDS") == "two-words"
