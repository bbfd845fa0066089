"""Find images that are copies of one another, also after re-encoding or resizing.

A distance threshold alone would merge all photos of one machine part into one group. So copies must
also be isolated: much closer to each other than to the next nearest image. Neighbours are found
with a forest of random projection trees, in O(N log N) time.
"""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nstorm.data.splits import Images
from nstorm.rng import create_generator

MAX_COPIES = 32
"""A larger cluster of similar images is taken for distinct images of similar content."""
MAX_CLASS_SHARE = 1 / 3
"""So is a cluster that holds a larger share of one class."""
_THUMBNAIL_SIDE = 12
_MIN_CONTRAST = 4.0
"""In grey levels. It keeps normalisation from amplifying the rounding errors of a flat image."""
_MAX_DISTANCE = 0.35
"""The largest root-mean-square difference between the normalised thumbnails of copies."""
_MIN_GAP = 2.0
"""How many times farther than its farthest copy an image's next neighbour must be."""
_TREE_COUNT = 8
_LEAF_SIZE = 512
_READ_BYTES = 1 << 24


class Duplicates(NamedTuple):
    """Cluster ids of shape (N,), equal for images with ``identical`` pixels or ``similar`` ones."""

    identical: np.ndarray
    similar: np.ndarray

    def get_cluster_ids(self, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return an id for each of ``rows`` that exactly its copies share.

        A cluster over ``MAX_CLASS_SHARE`` of any of the rows' ``classes`` is reduced to its
        identical images: in a small dataset, a whole class may look like one isolated cluster.
        """
        cluster_ids = self.similar[rows]
        is_oversized = np.zeros(len(rows), dtype=bool)
        for class_value in np.unique(classes):
            class_ids = cluster_ids[classes == class_value]
            ids, counts = np.unique(class_ids, return_counts=True)
            is_oversized |= np.isin(
                cluster_ids, ids[counts > max(2, MAX_CLASS_SHARE * len(class_ids))]
            )
        return np.where(is_oversized, len(self.similar) + self.identical[rows], cluster_ids)


def find_duplicates(*image_arrays: Images) -> Duplicates:
    """Cluster the concatenation of uint8 arrays of shape (N, H, W, 3), whatever its row order."""
    distinct_ids: dict[bytes, int] = {}
    identical_ids = []
    thumbnails: list[np.ndarray] = []
    for images in image_arrays:
        chunk_size = max(1, _READ_BYTES // int(np.prod(images.shape[1:])))
        for start in range(0, images.shape[0], chunk_size):
            for image in images[np.arange(start, min(start + chunk_size, images.shape[0]))]:
                digest = hashlib.sha256(image.tobytes()).digest()
                if digest not in distinct_ids:
                    distinct_ids[digest] = len(thumbnails)
                    thumbnails.append(_compute_thumbnail(image))
                identical_ids.append(distinct_ids[digest])
    identical = np.array(identical_ids, dtype=int)
    if len(thumbnails) < 3:
        return Duplicates(identical, identical)
    features = np.stack(thumbnails)
    features -= features.mean(axis=1, keepdims=True)
    features /= np.hypot(features.std(axis=1, keepdims=True), _MIN_CONTRAST) * _THUMBNAIL_SIDE
    return Duplicates(identical, _cluster_isolated_neighbours(features)[identical])


def merge_groups(*key_columns: Sequence[Hashable]) -> np.ndarray:
    """Return group ids of shape (N,) that join rows with an equal key in any column.

    The relation is transitive, and a key of None joins nothing.
    """
    edges = []
    for keys in key_columns:
        first_rows: dict[Hashable, int] = {}
        for row, key in enumerate(keys):
            if key is not None and first_rows.setdefault(key, row) != row:
                edges.append((first_rows[key], row))
    return _label_components(len(key_columns[0]), *np.array(edges, dtype=int).reshape(-1, 2).T)


def _compute_thumbnail(image: np.ndarray) -> np.ndarray:
    luminance = Image.fromarray(image).convert("F")
    return np.asarray(luminance.resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR)).ravel()


def _cluster_isolated_neighbours(features: np.ndarray) -> np.ndarray:
    """Link each pair of rows that both count the other among their copies."""
    row_count = len(features)
    neighbours, distances = _find_nearest_neighbours(features, min(MAX_COPIES, row_count - 1))
    # The constant is above the float32 error of a distance, so that ties are never gaps.
    precedes_gap = distances[:, 1:] > _MIN_GAP * distances[:, :-1] + 0.005
    is_last_copy = precedes_gap & (distances[:, :-1] <= _MAX_DISTANCE)
    is_copy = np.logical_or.accumulate(is_last_copy[:, ::-1], axis=1)[:, ::-1]
    sources, ranks = np.nonzero(is_copy)
    targets = neighbours[sources, ranks].astype(np.int64)
    is_mutual = np.isin(sources * row_count + targets, targets * row_count + sources)
    return _label_components(row_count, sources[is_mutual], targets[is_mutual])


def _find_nearest_neighbours(features: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and distances, both (N, count), of approximate neighbours, nearest first."""
    neighbours = np.zeros((len(features), count), dtype=np.int32)
    squared_distances = np.full(neighbours.shape, np.inf, dtype=np.float32)
    is_in_leaf = np.zeros(len(features), dtype=bool)
    for tree_index in range(_TREE_COUNT if len(features) > _LEAF_SIZE else 1):
        for leaf in _partition_rows(features, tree_index):
            points = features[leaf]
            norms = np.square(points).sum(axis=1)
            pairwise = norms[:, None] + norms - 2 * points @ points.T
            np.fill_diagonal(pairwise, np.inf)
            # Discard the known neighbours that are in this leaf, which would be counted twice.
            is_in_leaf[leaf] = True
            known = np.where(is_in_leaf[neighbours[leaf]], np.inf, squared_distances[leaf])
            is_in_leaf[leaf] = False
            candidates = np.hstack([neighbours[leaf], np.broadcast_to(leaf, pairwise.shape)])
            candidate_distances = np.hstack([known, pairwise])
            nearest = np.argpartition(candidate_distances, count - 1)[:, :count]
            neighbours[leaf] = np.take_along_axis(candidates, nearest, axis=1)
            squared_distances[leaf] = np.take_along_axis(candidate_distances, nearest, axis=1)
    order = np.argsort(squared_distances)
    distances = np.sqrt(np.take_along_axis(squared_distances, order, axis=1).clip(min=0))
    return np.take_along_axis(neighbours, order, axis=1), distances


def _partition_rows(features: np.ndarray, tree_index: int) -> Iterable[np.ndarray]:
    """Halve the rows at the median of random projections until each part fits in a leaf."""
    generator = create_generator(0, "projections", tree_index)
    parts = [np.arange(len(features))]
    while len(parts[0]) > _LEAF_SIZE:
        projections = features @ generator.standard_normal(features.shape[1], dtype=np.float32)
        parts = [
            half
            for part in parts
            for half in np.array_split(part[np.argsort(projections[part])], 2)
        ]
    return parts


def _label_components(row_count: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), (row_count, row_count))
    return connected_components(graph, directed=False)[1]
