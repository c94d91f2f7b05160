"""The `edit` agent: one prompt, one reply, and the code that applies the reply.

`agent.py` takes these steps:

    prompt.py     write the prompt, around the code that `excerpt.py` chooses
    stopping.py   cut the reply short once it is complete, or in a loop
    replies.py    find the edits in the reply
    patching.py   apply them, with `splicing.py` for whole Python definitions

`new_test.py` holds what differs for a `test` task. `fix_bits.py` measures how likely a model finds
the true fix, after the same prompt.
"""
