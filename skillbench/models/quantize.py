"""Quantize weights to llama.cpp's formats, to the same bytes on every machine.

llama.cpp's own quantizer is compiled C, whose rounding a compiler may change by fusing a
multiplication with an addition. A lock made on one machine would then fail on another. This one
uses only elementwise operations, whose results IEEE 754 fixes, and adds in a stated order. So use
no `sum`, `mean` or matrix product here. Any change to its output breaks users' locks.

The K formats cut a row into blocks of 256 weights, and a block into groups. A weight is stored as a
small integer, its level, which is multiplied by its group's scale.
"""

from collections.abc import Iterable
from itertools import product

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

# Each way to lay a group over the levels is tried, and the best fit is kept. For Q4_K, that is how
# many levels its range spans, and the level of its middle. For Q6_K, its largest weight's level.
_Q4_GRIDS = list(product((14.2, 14.7, 15.2, 15.7), (7.17, 7.5, 7.83)))
_Q6_PEAKS = (28.5, 29.0, 29.5, 30.0, 30.5, 31.0, 31.5, 32.0, 32.5)


def quantize(rows: Floats, kind: Format) -> Bytes:
    """The bytes of each row. `kind` is Q4_K, Q6_K or Q8_0."""
    if kind == Format.Q8_0:
        return gguf.quantize(rows, kind)  # it has no sums
    blocks = {Format.Q4_K: _q4_k, Format.Q6_K: _q6_k}[kind](rows.reshape(-1, gguf.QK_K))
    return blocks.reshape(len(rows), -1)


def _q4_k(blocks: Floats) -> Bytes:
    """Groups of 32, in which a weight is `scale * level - offset`, with a level from 0 to 15."""
    values = _group_columns(blocks, 32)
    # Large weights matter most, so the error in each counts by its size.
    importance = np.abs(values) + np.sqrt(_total(values * values) / 32)
    low, high = np.minimum(values.min(axis=0), 0), values.max(axis=0)
    place = _ratio(values - (high + low) / 2, high - low)  # from -0.5 to 0.5
    mass, moment = _total(importance), _total(importance * values)

    def fit(span: float, middle: float) -> list[Floats]:
        levels = _round(place * span + middle, 0, 15)
        weighted = importance * levels
        first, second, cross = map(_total, (weighted, weighted * levels, weighted * values))
        # Weighted least squares, held to what can be stored: neither number has a sign.
        offset = _ratio(first * cross - second * moment, mass * second - first * first)
        offset = np.where(high > low, np.maximum(offset, 0), -low)
        scale = np.maximum(_ratio(cross + offset * first, second), 0)
        return [scale * cross - offset * moment, scale, offset]

    scale, offset = _best(fit(*grid) for grid in _Q4_GRIDS)
    scale_unit, scales, scale = _in_units(scale.reshape(-1, 8), 63)
    offset_unit, offsets, offset = _in_units(offset.reshape(-1, 8), 63)
    levels = _round(_ratio(values + offset, scale), 0, 15).astype(np.uint8).T.reshape(-1, 4, 2, 32)
    # Of these 6-bit numbers, the last four lend their top bits to the first four's bytes.
    starts = [each[:, :4] | each[:, 4:] >> 4 << 6 for each in (scales, offsets)]
    ends = scales[:, 4:] & 15 | offsets[:, 4:] << 4
    return _join(scale_unit, offset_unit, *starts, ends, levels[:, :, 0] | levels[:, :, 1] << 4)


def _q6_k(blocks: Floats) -> Bytes:
    """Groups of 16, in which a weight is `scale * level`, with a level from -32 to 31."""
    values = _group_columns(blocks, 16)
    importance = values * values
    low, high = values.min(axis=0), values.max(axis=0)
    place = _ratio(values, np.where(high > -low, -high, -low))  # the largest in size is at -1

    def fit(peak: float) -> list[Floats]:
        levels = _round(place * peak, -32, 31)
        weighted = importance * levels
        cross = _total(weighted * values)
        scale = _ratio(cross, _total(weighted * levels))
        return [scale * cross, scale]

    (scale,) = _best(map(fit, _Q6_PEAKS))
    unit, scales, scale = _in_units(scale.reshape(-1, 16), 127)
    levels = (_round(_ratio(values, scale), -32, 31) + 32).astype(np.uint8).T
    halves, quarters = levels.reshape(-1, 2, 2, 64), levels.reshape(-1, 2, 4, 32) >> 4
    low_bits = halves[:, :, 0] & 15 | halves[:, :, 1] << 4
    high_bits = np.bitwise_or.reduce([quarters[:, :, n] << 2 * n for n in range(4)])
    return _join(low_bits, high_bits, scales, unit)


def _group_columns(blocks: Floats, size: int) -> Floats:
    """A column for each group, since NumPy is fastest along long rows."""
    return np.ascontiguousarray(blocks.reshape(-1, size).T)


def _total(columns: Floats) -> Floats:
    """Each column's sum. Their length is a power of two."""
    while half := len(columns) // 2:
        columns = columns[:half] + columns[half:]
    return columns.ravel()


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """Zero where `bottom` is."""
    return np.divide(top, np.where(bottom == 0, np.inf, bottom), dtype=np.float32)


def _round(values: Floats, least: int, most: int) -> Floats:
    return np.rint(values, out=values).clip(least, most, out=values)


def _best(fits: Iterable[list[Floats]]) -> list[Floats]:
    """Each fit is how much error it removes from each group, and then its parameters."""
    gains, *parameters = np.stack(list(fits), axis=1)
    best = gains.argmax(axis=0), np.arange(gains.shape[1])
    return [parameter[best] for parameter in parameters]


def _in_units(numbers: Floats, most: int) -> tuple[Bytes, Bytes, Floats]:
    """Each block's numbers as a 16-bit unit and multiples of it, and what those come to."""
    unit = (np.abs(numbers).max(axis=1, keepdims=True) / most).astype("<f2")
    multiples = _round(_ratio(numbers, unit.astype(np.float32)), -most, most)
    return unit.view(np.uint8), multiples.astype(np.int8).view(np.uint8), (multiples * unit).ravel()


def _join(*parts: NDArray[np.integer]) -> Bytes:
    """Each block's bytes, from parts that have a row for each block."""
    return np.hstack([part.reshape(len(part), -1) for part in parts], dtype=np.uint8)
