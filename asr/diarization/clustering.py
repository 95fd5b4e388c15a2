"""Finds the voices among speaker embeddings, by spectral clustering (von Luxburg, 2007)."""

import numpy as np

MAX_SPEAKERS = 20
_MAX_FOUND = 10  # where the number is not given
_MAX_POINTS = 1500  # an even sample of more is clustered, which bounds time and memory
_NEIGHBOURS, _MIN_NEIGHBOURS = 0.06, 6  # a share of the points, and a number
_SAME_VOICE = 0.88  # the cosine between two clusters' means above which they are merged
_ROUNDS = 20


def find_voices(vectors: np.ndarray, count: int | None) -> np.ndarray:
    """The unit mean of each voice, `[voices, dim]`, of unit `[windows, dim]` in time order."""
    vectors = vectors[:: -(-len(vectors) // _MAX_POINTS)]
    if len(vectors) <= (count or 1):
        return vectors
    values, axes = np.linalg.eigh(_laplacian(vectors))
    wanted = max(count or 1, 1 + int(np.diff(values[: _MAX_FOUND + 1]).argmax()))
    labels = _k_means(_unit(axes[:, :wanted]), wanted)
    sums = np.array([vectors[labels == label].sum(axis=0) for label in np.unique(labels)])
    return _unit(_merged(sums, count))


def _laplacian(vectors: np.ndarray) -> np.ndarray:
    """The normalised Laplacian of the graph that joins each vector to its nearest neighbours.

    Consecutive windows share audio, which makes them alike whoever speaks, so they are not joined.
    """
    count = max(_MIN_NEIGHBOURS, round(_NEIGHBOURS * len(vectors)))
    places = np.arange(len(vectors))
    similarities = np.where(abs(places[:, None] - places) > 1, vectors @ vectors.T, -1)
    nearest = np.argsort(-similarities, axis=1)[:, :count]
    edges = np.zeros((len(vectors), len(vectors)))
    np.put_along_axis(edges, nearest, 1, axis=1)
    edges = edges + edges.T
    scales = edges.sum(axis=1) ** -0.5
    return np.eye(len(edges)) - scales[:, None] * edges * scales


def _k_means(points: np.ndarray, count: int) -> np.ndarray:
    """Labels of unit `points`, starting from those that are farthest apart."""
    centres = points[:1]
    while len(centres) < count:
        centres = np.vstack([centres, points[(points @ centres.T).max(axis=1).argmin()]])
    for _ in range(_ROUNDS):
        labels = (points @ centres.T).argmax(axis=1)
        centres = _unit(np.eye(count)[labels].T @ points)
    return labels


def _merged(sums: np.ndarray, count: int | None) -> np.ndarray:
    """Join the two most similar clusters until `count` are left, or else until they differ."""
    while len(sums) > (count or 1):
        similarities = _unit(sums) @ _unit(sums).T
        similarities[np.tril_indices(len(sums))] = -np.inf
        if count is None and similarities.max() < _SAME_VOICE:
            break
        first, second = np.unravel_index(similarities.argmax(), similarities.shape)
        sums[first] += sums[second]
        sums = np.delete(sums, second, axis=0)
    return sums


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
