"""The trial cache keeps a model's replies across upgrades, unless `keys.VERSION` is raised."""

import numpy as np

import skillbench
from skillbench.models.lock import Settings
from skillbench.models.sampling import Sampler
from skillbench.runs import keys
from skillbench.storage import digest

from helpers import task, traces, write

# What each version does. Add a line for a new version, and change no old one.
BEHAVIOURS = {1: "77c4ece69e9c5832", 2: "77c4ece69e9c5832", 3: "77c4ece69e9c5832"}


def reachable(**settings):
    """The tokens that sampling can choose. Unlike the draws, these are the same on any machine."""
    logits = np.log(np.array([0.4, 0.25, 0.15, 0.1, 0.06, 0.04], np.single))
    sampler = Sampler(None, Settings(**settings), 1, None)
    try:
        return sorted({sampler.propose(logits) for _ in range(2000)})
    finally:
        sampler.close()


def test_the_engine_behaves_as_its_version_says(tiny, tmp_path):
    task(tmp_path, statement="Say café, and <|im_end|>.")
    # It has its own words, so that a change to those of `tools` is not taken for the engine's.
    agent = """
        system = "Be brief. {tools}"
        tools = []
        max_steps = 1
        descriptions.finish = "Ends the task, with your answer to the user."
        """
    write(tmp_path, {"agent.toml": agent})
    given = {"models": [tiny.name], "agents": [tmp_path / "agent.toml"], "max_tokens": 1}
    ((turn,),) = (trace["turns"] for trace in traces(skillbench.score(root=tmp_path, **given)))
    seen = [turn[key] for key in ("prompt", "prompt_tokens", "output_tokens", "seed")]
    limits = [{}, {"top_k": 2}, {"top_p": 0.7}, {"min_p": 0.2}]
    seen += [reachable(), *(reachable(temperature=2, **limit) for limit in limits)]
    assert digest(seen)[:16] == BEHAVIOURS.get(keys.VERSION), (
        "A model would now reply differently. Raise VERSION in runs/keys.py, and add its hash here."
    )
