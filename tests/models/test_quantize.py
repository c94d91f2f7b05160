import hashlib

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Format
from hypothesis import given, settings
from hypothesis import strategies as st

from skillbench.models.quantize import quantize

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("error")]


def weights(seed, rows=8):
    """Bell-shaped, and made from a hash, since NumPy's random numbers may change."""
    noise = np.frombuffer(hashlib.shake_128(bytes([seed])).digest(4 * rows * 512), np.int8)
    return noise.reshape(4, rows, 512).sum(axis=0).astype(np.float32) / 8192


def read_back(values, kind):
    return gguf.dequantize(quantize(values, kind), kind)


@pytest.mark.parametrize(
    ("kind", "error", "sha256"),
    [(Format.Q4_K, 0.072, "3990acb0349405f3"), (Format.Q6_K, 0.018, "85091465f801c7ea")],
)
def test_the_bytes_that_locks_rely_on_never_change(kind, error, sha256):
    values = weights(0, rows=64)
    assert np.linalg.norm(read_back(values, kind) - values) < error * np.linalg.norm(values)
    assert hashlib.sha256(quantize(values, kind)).hexdigest()[:16] == sha256


@pytest.mark.parametrize(("kind", "error"), [(Format.Q4_K, 0.13), (Format.Q6_K, 0.04)])
@settings(max_examples=40)
@given(
    seed=st.integers(0, 255),
    spread=st.sampled_from([0, 1, 1000]),
    shift=st.sampled_from([0, 0.5, -0.5, -1000.3]),
    outlier=st.sampled_from([0, 7, -7]),
)
def test_odd_weights_are_stored_closely(kind, error, seed, spread, shift, outlier):
    values = weights(seed, rows=2) * spread + shift
    values[0, seed] += outlier
    assert np.abs(read_back(values, kind) - values).max() <= error * np.abs(values).max()
    by_rows = [quantize(values[row : row + 1], kind) for row in (0, 1)]
    assert np.array_equal(np.vstack(by_rows), quantize(values, kind))
