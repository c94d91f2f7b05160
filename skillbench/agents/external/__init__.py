"""Other people's harnesses, such as Claude Code or aider, as agents.

The harness runs in the sandbox, where the only model it can reach is our proxy. Read `agent.py`
first. It hands over the task and the skills (`briefing.py`), runs the harness (`process.py`), and
rebuilds the turns and tool calls from the requests that the proxy saw (`tracing.py`).

To add a harness, no Python is needed:

1. Write `adapters/NAME.toml`. Its keys are the fields of `Adapter`, in `adapter.py`, and
   `adapters/aider.toml` is a short example. It must tell the harness to use `{url}` or `{origin}`.
   The file's name becomes the value for `--agent`.
2. If the harness has tools whose names `tracing.py` doesn't know, map them to ours under `tools`.
3. Add a script and the calls to expect to `tests/agents/test_harnesses.py`, which runs the real
   program against a scripted model. List the harness in `docs/harnesses.md`.

A user can add one to a single project, with the same keys under `[harness.NAME]` in its config.
"""
