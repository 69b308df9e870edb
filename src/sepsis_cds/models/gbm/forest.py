"""LightGBM's trees, evaluated and explained with NumPy.

Testing every split of every tree at once is several times faster than LightGBM's own walk down
each tree, and spares a web worker its import of SciPy.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sepsis_cds.models.timeline import Floats, Values

_CHUNK_ROWS = 128  # so that the working arrays stay in the processor's cache
_LARGEST = float(np.finfo(np.float32).max)
_MISSING_GOES_LEFT, _HAS_MISSING = 0b10, 0b1000  # bits of LightGBM's `decision_type`


class _Split(NamedTuple):
    column: int  # among the features with gaps as -inf, then the features with gaps as +inf
    threshold: float
    left_leaves: int  # a bit for each, counting the tree's leaves from the left


class _Condition(NamedTuple):
    """All that the way to a leaf asks of one feature."""

    feature: int = 0
    above: float = -np.inf
    up_to: float = np.inf
    takes_missing: bool = True
    share: float = 1  # of the training examples that pass


class _Tree:
    def __init__(self, text: str, features: int) -> None:
        self._fields = {k: v.split() for k, v in _pairs(text)}
        self._features = features
        self.splits: list[_Split] = []
        self.values: list[float] = []
        self.paths: list[list[_Condition]] = []
        self._descend(0 if self._fields["split_feature"] else ~0, {})

    def _descend(self, node: int, path: dict[int, _Condition]) -> None:
        fields = self._fields
        if node < 0:
            self.values.append(float(fields["leaf_value"][~node]))
            self.paths.append(list(path.values()))
            return
        feature, kind = int(fields["split_feature"][node]), int(fields["decision_type"][node])
        threshold = min(float(fields["threshold"][node]), _LARGEST)
        gaps_left = bool(kind & _MISSING_GOES_LEFT) if kind & _HAS_MISSING else threshold >= 0
        _, above, up_to, gaps, share = path.get(feature, _Condition())
        left, right = int(fields["left_child"][node]), int(fields["right_child"][node])
        passing = share * self._count(left) / self._count(node)
        low = _Condition(feature, above, min(up_to, threshold), gaps and gaps_left, passing)
        high = _Condition(
            feature, max(above, threshold), up_to, gaps and not gaps_left, share - passing
        )
        first = len(self.values)
        self._descend(left, path | {feature: low})
        column = feature if gaps_left else self._features + feature
        self.splits.append(_Split(column, threshold, 2 ** len(self.values) - 2**first))
        self._descend(right, path | {feature: high})

    def _count(self, node: int) -> int:
        counts = self._fields["leaf_count" if node < 0 else "internal_count"]
        return int(counts[~node if node < 0 else node])


class Forest:
    """From the text of a LightGBM model with numeric splits and at most 64 leaves a tree."""

    def __init__(self, text: str) -> None:
        header, *blocks = text.partition("end of trees")[0].split("\nTree=")
        self.feature_names = dict(_pairs(header))["feature_names"].split()
        trees = [_Tree(block, len(self.feature_names)) for block in blocks]
        leaves = max(len(tree.values) for tree in trees)

        unused = [_Split(0, 0, 0)] * leaves
        by_rank = list(zip(*((tree.splits + unused)[:leaves] for tree in trees), strict=True))
        bits = np.min_scalar_type(2 ** (leaves - 1))
        self._splits = [
            (np.array(columns), _rounded_down(thresholds)[:, None], np.array(masks, bits)[:, None])
            for columns, thresholds, masks in (zip(*rank, strict=True) for rank in by_rank[:-1])
        ]
        self._bits = bits
        self._values = np.array([(tree.values + [0] * leaves)[:leaves] for tree in trees])

        paths = [path for tree in trees for path in tree.paths]
        depth = max(1, *map(len, paths))
        padded = [(path + [_Condition()] * depth)[:depth] for path in paths]
        feature, above, up_to, gaps, share = np.array(padded).T.copy()
        self._above, self._up_to = _rounded_down(above), _rounded_down(up_to)
        self._share = share.astype(np.float32)
        self._feature, self._takes_missing = feature.astype(np.intp), gaps > 0
        self._path_values = np.array([value for tree in trees for value in tree.values], np.float32)
        points, weights = np.polynomial.legendre.leggauss((depth + 1) // 2)
        self._quadrature = list(
            zip(((points + 1) / 2).tolist(), (weights / 2).tolist(), strict=True)
        )

    def scores(self, rows: Values) -> Floats:
        chunks = np.split(rows, range(_CHUNK_ROWS, len(rows), _CHUNK_ROWS))
        return np.concatenate([self._score_chunk(chunk) for chunk in chunks])

    def shap_values(self, row: Values) -> Floats:
        """What each feature adds to the score of the average training hour: exact TreeSHAP.

        For one leaf, a feature's Shapley value is the integral of a polynomial of low degree,
        which a few Gauss points give exactly.
        """
        values = row.take(self._feature)
        passes = (values > self._above) & (values <= self._up_to)
        passes |= np.isnan(values) & self._takes_missing
        surprise = passes - self._share
        integral = np.zeros_like(surprise)
        for point, weight in self._quadrature:
            factors = self._share + point * surprise
            integral += weight * self._path_values * factors.prod(axis=0) / factors
        shap = np.bincount(self._feature.ravel(), (surprise * integral).ravel(), len(row))
        return shap.astype(np.float64)

    def _score_chunk(self, rows: Values) -> Floats:
        """A split that sends a row right rules out its left leaves. The first one left wins."""
        by_feature = np.ascontiguousarray(rows.T)
        columns = np.concatenate([np.fmax(by_feature, -np.inf), np.fmin(by_feature, np.inf)])
        ruled_out = np.zeros((len(self._values), len(rows)), self._bits)
        for column, threshold, left_leaves in self._splits:
            ruled_out |= (columns.take(column, axis=0) > threshold) * left_leaves
        leaf = np.bitwise_count(ruled_out & ~(ruled_out + 1))
        first_leaf = np.arange(0, self._values.size, self._values.shape[1])[:, None]
        scores: Floats = self._values.take(first_leaf + leaf).sum(axis=0)
        return scores


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    return (line.partition("=")[::2] for line in text.splitlines())


def _rounded_down(thresholds: ArrayLike) -> Values:
    """Single-precision thresholds that divide single-precision values as the doubles do."""
    single = np.array(thresholds, dtype=np.float32)
    return np.where(single > np.array(thresholds), np.nextafter(single, -np.inf), single)
