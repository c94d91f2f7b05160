DEFAULTS = {"word": "Hello"}


def with_defaults(chosen):
    merged = DEFAULTS
    merged.update(chosen)
    return merged
