"""The choice of each token: with the right odds, and with random numbers that arms share."""

from collections import Counter

import numpy as np
import pytest

from skillbench.models.lock import Settings
from skillbench.models.sampling import Candidates

pytestmark = pytest.mark.quick

DRAWS = 2000


def draws(odds, **settings):
    settings = Settings(**{"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0} | settings)
    candidates = Candidates.of(np.log(odds, dtype=np.single), settings)
    return [candidates.draw(seed, position=0) for seed in range(DRAWS)]


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({}, [0.1, 0.6, 0.3]),
        ({"temperature": 0.5}, [1 / 46, 36 / 46, 9 / 46]),
        ({"temperature": 0}, [0, 1, 0]),
        ({"top_k": 2}, [0, 2 / 3, 1 / 3]),
        ({"top_p": 0.8}, [0, 2 / 3, 1 / 3]),
        ({"min_p": 0.2}, [0, 2 / 3, 1 / 3]),
    ],
)
def test_tokens_come_at_their_odds(settings, shares):
    counts = Counter(draws([0.1, 0.6, 0.3], **settings))
    assert [counts[token] / DRAWS for token in range(3)] == pytest.approx(shares, abs=0.03)


def test_near_odds_give_the_same_token_even_if_its_rank_changes():
    one, other = draws([0.35, 0.33, 0.32]), draws([0.32, 0.33, 0.35])
    assert np.mean(np.array(one) == other) > 0.95
