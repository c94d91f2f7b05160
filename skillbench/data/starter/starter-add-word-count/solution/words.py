def line_count(text):
    return len(text.splitlines())


def word_count(text):
    return len(text.split())
