"""Splits examples into folds that keep near-duplicates together and the classes balanced."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from flagger.decode.spans import Ints
from flagger.features.counting import Counts
from flagger.features.term_buffer import WORD

FOLDS = 5
_ENOUGH_HELD_OUT = 10_000
_ENOUGH_OF_A_CLASS = 500
# Two messages that share 90 % of their words match in some band 19 times in 20; at 50 %, 1 in 50.
_BANDS, _HASHES_IN_BAND = 5, 8


def near_duplicate_groups(counts: Counts) -> Ints:
    """A group number for each message, by MinHash of its words. Numbers are not words here."""
    dictionary = counts.dictionary
    words = np.flatnonzero(dictionary.kinds == WORD)
    words = words[dictionary.chars[dictionary.bounds[words]] >= ord("a")]
    keys = dictionary.select(words).keys()
    present = counts.terms[:, words]
    size = present.shape[0]
    filled = np.flatnonzero(np.diff(present.indptr))
    if not len(filled):
        return np.arange(size)
    multipliers = np.random.default_rng(0).integers(1 << 63, size=(_BANDS, _HASHES_IN_BAND))
    firsts = []
    for band in multipliers.astype(np.uint64) | np.uint64(1):
        signature = np.zeros(len(filled), np.uint64)
        for multiplier in band:
            hashes = (keys * multiplier >> np.uint64(32)).astype(np.uint32)
            least = np.minimum.reduceat(hashes[present.indices], present.indptr[filled])
            signature = signature * multiplier + least
        _, first, same = np.unique(signature, return_index=True, return_inverse=True)
        firsts.append(filled[first[same]])
    pairs = np.tile(filled, _BANDS), np.concatenate(firsts)
    links = sparse.coo_array((np.ones(len(pairs[0])), pairs), shape=(size, size))
    groups: Ints = connected_components(links, directed=False)[1]
    return groups


def held_out_folds(groups: Ints, classes: Ints) -> list[Ints]:
    """The rows to hold out in turn: all five folds, or fewer where that already gives plenty.

    A fold that holds all the examples of a class is left out, since nothing could be fitted.
    """
    group_class = np.zeros(groups.max() + 1, np.int64)
    np.maximum.at(group_class, groups, classes)
    shuffled = np.random.default_rng(0).permutation(len(group_class))
    order = np.lexsort((shuffled, -np.bincount(groups), group_class))
    fold_of_group = np.empty_like(order)
    fold_of_group[order] = np.arange(len(order)) % FOLDS
    sizes = np.bincount(classes)
    share = max(_ENOUGH_HELD_OUT / len(classes), _ENOUGH_OF_A_CLASS / sizes.min())
    folds = (np.flatnonzero(fold_of_group[groups] == fold) for fold in range(FOLDS))
    usable = [
        rows
        for rows in folds
        if len(rows) and (np.bincount(classes[rows], minlength=len(sizes)) < sizes).all()
    ]
    return usable[: math.ceil(FOLDS * share)]
