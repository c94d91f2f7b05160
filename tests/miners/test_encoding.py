import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from miners.encoding import decode
from miners.tree import Blob

pytestmark = pytest.mark.quick


@given(st.text().filter(lambda text: not text.startswith("\ufeff")))
@example("")
@example("# -*- coding: latin-1 -*-\ncafé")
@example("+/v8-")  # UTF-7's byte-order mark
@example("\x01\x02¤¤¤é" * 1000)
@example("a\0b\0")
def test_valid_utf8_is_read_as_utf8(text):
    assert decode(text.encode()) == Blob.of(text.encode()).text() == text


@pytest.mark.parametrize("text", ["", "a", "😀 café\r\n", "\x01¤" * 3000], ids=range(4))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_is_honoured_and_dropped(text, encoding):
    data = f"\ufeff{text}".encode(encoding)
    assert decode(data) == Blob.of(data).text() == text


@pytest.mark.parametrize("encoding", ["cp1251", "shift-jis", "koi8-r"])
def test_other_encodings_are_not_guessed(encoding):
    with pytest.raises(UnicodeError):
        decode(("Привет, мир. " * 50).encode(encoding))


@given(st.binary())
def test_a_blob_with_a_stray_byte_loses_only_that(rest):
    assert Blob.of("é".encode() + b"\xff " + rest).text() == "é\ufffd " + rest.decode(
        errors="replace"
    )
