"""The `tools` agent: a loop in which a model calls tools.

agent.py      the loop, with `window.py` to keep it within the context
protocol.py   the list of tools, and their arguments
formats.py    how a model writes a call
toolbox.py    carries out calls, with `files.py` for those that work on files
settings.py   the prompt, tools and limits that a user can change
"""
