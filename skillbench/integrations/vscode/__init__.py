"""Trials that a person starts in VS Code, and a hook grades.

`setup.py` is the command. It makes a folder for each trial (`trial.py`), with VS Code's settings
in it (`profile.py`). When the agent stops, `trial.on_stop` grades the folder as an imported trace.
"""
