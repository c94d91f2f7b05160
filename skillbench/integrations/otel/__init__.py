"""Grade work that was done in another harness, from its OpenTelemetry trace and its folder.

`spans.py` reads the files, and `conversation.py` groups the spans. `calls.py` turns tool spans
into our calls, `chat.py` makes an attempt of those and the folder, and `grading.py` adds its row.
"""
