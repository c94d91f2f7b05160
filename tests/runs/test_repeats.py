"""The default temperature and repeats."""

import pytest

import skillbench

from helpers import rows
from scripted import says, scripted


@pytest.mark.parametrize(
    ("pinned", "given", "temperature", "repeats"),
    [
        ({}, {}, 0.7, 6),
        ({}, {"repeats": 2}, 0.7, 2),
        ({"temperature": 0.2}, {}, 0.2, 6),
        ({"temperature": 0}, {}, 0, 1),
        ({}, {"temperature": 0}, 0, 1),
        ({}, {"repair": True}, 0, 1),
    ],
)
def test_repeats_are_sampled_where_they_are_cheap(calc, tiny, pinned, given, temperature, repeats):
    skillbench.pin(tiny.name, root=calc.path, max_tokens=1, **pinned)
    found = rows(skillbench.score(root=calc.path, tasks=[calc.add], **given))
    assert [float(row["temperature"]) for row in found] == [temperature] * repeats


def test_a_greedy_baseline_is_met_with_a_greedy_run(calc, tiny):
    skillbench.pin(tiny.name, root=calc.path, max_tokens=1)
    first = skillbench.score(root=calc.path, tasks=[calc.add], temperature=0)
    accepted = skillbench.baseline(first, root=calc.path)
    assert skillbench.gate(skillbench.score(root=calc.path, baseline=accepted), root=calc.path)


def test_an_endpoint_is_asked_once(calc):
    with scripted() as model:
        model.replies = [says("No.")]
        skillbench.score(root=calc.path, tasks=[calc.add], models=[model.model])
    assert [request["temperature"] for request in model.heard] == [0]
