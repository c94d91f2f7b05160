"""The `edit` agent: one prompt, one reply, and the code that applies the reply.

`agent.py` takes these steps:

    places.py     find where the true fix changes the code
    prompt.py     write the prompt, around the lines that `excerpt.py` chooses
    blanks.py     begin the reply, so that the model writes only the new lines

A reply that can't be begun, such as an endpoint's, may come in any form. It goes through:

    stopping.py   cut the reply short once it is complete, or in a loop
    replies.py    find the edits in the reply
    patching.py   apply them, with `splicing/` for whole definitions

`new_test.py` holds what differs for a `test` task. `fix_bits.py` measures how likely a model finds
the true fix, after the same prompt.
"""
