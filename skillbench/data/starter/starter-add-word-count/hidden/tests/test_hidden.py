import words


def test_word_count():
    assert [words.word_count(text) for text in ("", "a  b c")] == [0, 3]
