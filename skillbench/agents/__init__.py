"""Agents: what turns a task into edits.

    base.py       `Agent`, and the `Assignment` that it is given
    edit/         one prompt and one reply, for small models
    tools/        a loop in which a model calls tools
    external/     other people's harnesses, such as Claude Code
    command.py    any shell command
    controls.py   `reference` and `noop`, which use no model
    workdir.py    the folder that an agent works in
    document.py   a text file that is being edited

To add an agent, implement `Agent` from `base.py` and list it in `skillbench/runs/agents.py`.
`controls.py` is a short example. Name it in the help for `--agent`, in `skillbench/cli/runs.py`,
and add it to `PARTS` in `tests/test_identity.py`, which notices when its behaviour changes. If it
can load skills on demand, let `commands/triggers.py` accept it.

Another harness needs no code, only a file in `external/adapters/`.
"""
