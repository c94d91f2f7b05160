"""The `tools` agent: a loop in which a model calls one tool at a time.

agent.py      the loop
protocol.py   the list of tools, and the JSON in which a model calls one
toolbox.py    carries out calls, with `files.py` for those that work on files
settings.py   the prompt, tools and limits that a user can change
"""
