"""Searches a box of floats for high scores: it covers the box, bisects sign changes, and climbs.

A point is a row of ordinals, which number the floats in order. So a uniform draw covers every
binade, and a step of 1 reaches a neighbour.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

BATCH = 4096
_COVERS, _BISECTIONS, _CLIMBS = 32, 3, 96
_KEPT, _BEST, _OTHERS = 256, 6, 3  # points of each kind: while climbing, and then as candidates


class Scores(NamedTuple):
    """For each point. Points compete only with their own kind, since a score may be false."""

    score: np.ndarray
    kind: np.ndarray
    signs: np.ndarray  # a row of booleans, which change at the function's roots and branches


def flushes(dtype: Any) -> bool:
    """Whether XLA may take the type's subnormal numbers for 0."""
    return ml_dtypes.finfo(dtype).minexp <= -126


class Box:
    """The floats between the bounds, without -0 and without subnormals that may be flushed."""

    def __init__(self, bounds: np.ndarray, dtype: np.dtype) -> None:
        self.dtype, self.info = dtype, ml_dtypes.finfo(dtype)
        self._skipped = 2**self.info.nmant - 1 if flushes(dtype) else 0
        low, high = np.clip(bounds, -float(self.info.max), float(self.info.max)).T
        self.low, self.high = self.ordinals(low), self.ordinals(high)
        self.low += self.floats(self.low).astype(float) < low
        self.high -= self.floats(self.high).astype(float) > high

    def ordinals(self, x: np.ndarray) -> np.ndarray:
        bits = abs(x).astype(self.dtype).view(f"i{self.dtype.itemsize}").astype(np.int64)
        return np.maximum(bits - self._skipped, 0) * np.where(x < 0, -1, 1)

    def floats(self, ordinals: np.ndarray) -> np.ndarray:
        bits = np.where(ordinals, abs(ordinals) + self._skipped, 0)
        size = bits.astype(f"i{self.dtype.itemsize}").view(self.dtype)
        return np.where(ordinals < 0, -size, size)


def search(
    measure: Callable[[np.ndarray], Scores], box: Box, landmarks: Any, rng: np.random.Generator
) -> np.ndarray:
    """Some points of each kind, the highest among them. `measure` takes `BATCH` rows of floats."""
    shape = (BATCH, len(box.low))
    marks = box.ordinals(np.concatenate([landmarks, np.negative(landmarks)]))
    # Only a cell's best point is kept, so that the climb starts from many places.
    cell = np.clip((box.high >> 6) - (box.low >> 6), 1, 2 << box.info.nmant)
    kept = [np.zeros((0, shape[1]), np.int64), np.zeros(0), *np.zeros((2, 0), np.int64)]

    def visit(points: np.ndarray) -> np.ndarray:
        score, kind, signs = measure(box.floats(points))
        place = np.column_stack([points // cell, kind, np.packbits(signs, 1)])
        cells = place @ np.cumprod(np.full(place.shape[1], 1_000_003))
        both = [np.concatenate(x) for x in zip(kept, (points, score, kind, cells), strict=True)]
        order = np.argsort(-both[1], kind="stable")
        order = order[np.sort(np.unique(both[3][order], return_index=True)[1])]
        best = np.concatenate([x[:_KEPT] for x in _by_kind(order, both[2][order])])
        kept[:] = [x[best] for x in both]
        return signs

    def moved(points: np.ndarray) -> np.ndarray:
        """By steps of every scale: in some arguments, or by the same one in all."""
        steps = np.exp2(rng.uniform(0, box.info.nmant + 5, shape)) * rng.choice([-1, 0, 1], shape)
        steps = np.where(rng.random((BATCH, 1)) < 0.2, steps[:, :1], steps).astype(np.int64)
        return np.clip(points + steps, box.low, box.high)

    def drawn() -> np.ndarray:
        low, high, t = (
            *(box.floats(x).astype(float) for x in (box.low, box.high)),
            rng.random(shape),
        )
        anywhere = rng.integers(box.low, box.high, shape, endpoint=True)
        moderate = box.ordinals(np.exp2(rng.normal(0, 4, shape)) * rng.choice([-1, 1], shape))
        ends, marked = np.where(t < 0.5, box.low, box.high), rng.choice(marks, shape)
        choices = [anywhere, box.ordinals(low * t + high * (1 - t)), moderate, marked]
        choices.append(moved(np.where(rng.random(shape) < 0.2, ends, marked)))
        points = np.choose(rng.integers(len(choices), size=shape), choices)
        points = np.where(rng.random(shape) < 0.1, rng.permuted(points, axis=1), points)
        return np.where((box.low <= points) & (points <= box.high), points, anywhere)

    def bisected(a: np.ndarray) -> np.ndarray:
        """From each point towards another, to where one of the signs that differ changes."""
        b = np.where(rng.random(shape) < 0.7, rng.permutation(a), a)
        signs, rows = visit(a), np.arange(BATCH)
        which = np.argmax((signs != visit(b)) * rng.random(signs.shape), 1)
        for _ in range(box.info.bits):
            middle = (a >> 1) + (b >> 1) + (a & b & 1)
            is_as_a = (visit(middle) == signs)[rows, which, None]
            a, b = np.where(is_as_a, middle, a), np.where(is_as_a, b, middle)
        return a

    if box.info.bits == 16 and shape[1] == 1:
        for start in range(box.low[0], box.high[0] + 1, BATCH):
            visit(np.minimum(start + np.arange(BATCH)[:, None], box.high))
    else:
        for _ in range(_COVERS):
            visit(points := drawn())
        for _ in range(_BISECTIONS):  # a later one finds the edges of what an earlier one hit
            points = bisected(np.where(rng.random((BATCH, 1)) < 0.5, points, drawn()))
        for _ in range(_CLIMBS):
            groups = list(_by_kind(kept[0], kept[2]))
            ranks = (len(x) ** rng.random(BATCH) - rng.random(BATCH) for x in groups)
            parents = np.concatenate([x[i.astype(int)] for x, i in zip(groups, ranks, strict=True)])
            visit(moved(rng.choice(parents, BATCH)))
    chosen = [[*x[:_BEST], *rng.permutation(x[_BEST:])[:_OTHERS]] for x in _by_kind(*kept[::2])]
    return box.floats(np.concatenate(chosen))


def _by_kind(x: np.ndarray, kinds: np.ndarray) -> Iterator[np.ndarray]:
    return (x[kinds == kind] for kind in np.unique(kinds))
