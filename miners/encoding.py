"""Turn a file's bytes into text."""

from charset_normalizer import from_bytes

# UTF-16 and UTF-32 count only with a byte-order mark, so no bytes can be read in two ways.
UNICODE = ["utf_8", "utf_16", "utf_32"]


def decode(data: bytes, errors: str = "strict") -> str:
    """`data` without its byte-order mark. `errors` is as for `bytes.decode`.

    Other encodings are never guessed, since a wrong guess would go unnoticed.
    """
    match = from_bytes(
        data,
        cp_isolation=UNICODE,
        preemptive_behaviour=False,  # or a mention of "charset=latin-1" would outrank valid UTF-8
        # Rate one empty sample, so that the first encoding that fits wins, however odd the text.
        steps=1,
        chunk_size=0,
    ).best()
    return data.decode("utf-8-sig", errors) if match is None else str(match)
