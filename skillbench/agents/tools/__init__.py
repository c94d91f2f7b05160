"""The `tools` agent: its loop, its tools, and the files that customise it."""
