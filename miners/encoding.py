"""Turn a file's bytes into text."""

from charset_normalizer import from_bytes

# UTF-16 and UTF-32 count only with a byte-order mark, so no bytes can be read in two ways.
UNICODE = ("utf_8", "utf_16", "utf_32")
ANY_BYTES = (*UNICODE, "latin_1")  # Latin-1 fits any bytes, though it may misread them


def decode(data: bytes, encodings: tuple[str, ...] = UNICODE) -> str:
    """`data` without its byte-order mark. Raises `UnicodeError` if it is in none of `encodings`."""
    match = from_bytes(
        data,
        cp_isolation=list(encodings),
        preemptive_behaviour=False,  # or a mention of "charset=latin-1" would outrank valid UTF-8
        # Rate one empty sample, so that the first encoding that fits wins, however odd the text.
        steps=1,
        chunk_size=0,
    ).best()
    if match is None:
        raise UnicodeError(f"not in any of {', '.join(encodings)}")
    return str(match)
