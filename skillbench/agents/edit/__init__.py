"""The `edit` agent: one prompt, one reply, and the code that applies it."""
