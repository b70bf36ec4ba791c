"""Counting how often each id occurs in a bag, a vector of ids at a time.

Every id writes its place to its slot of a hash table, from the last id to the first. Beside the
place stands the rest of the hash, which no other id has. Each id then reads its slot back, and
finds its own first occurrence. The few ids that find another id's try again, with another hash. The
table is never cleared, and no branch depends on whether an id is new.
"""

from typing import NamedTuple

import numpy as np

from fasttext_app.native import integers
from fasttext_app.native.integers import WIDTH
from fasttext_app.native.jit import Out, inline

_SLOTS_PER_ID = 4  # At least.
_CACHED_SLOTS = 4096  # A short bag gets more slots per id, up to what the L1 cache holds.
_MULTIPLIER = 2654435761  # It is odd, so different ids have different hashes.


class Tally(NamedTuple):
    """Scratch for `count_repeats`. The last four have room for a bag and a vector more."""

    slots: Out[np.int32]  # Their number is a power of two.
    distinct: Out[np.int32]
    counts: Out[np.int32]
    repeated: Out[np.int32]  # For each repeat, the place of the first occurrence.
    waiting: Out[np.int32]  # The places of the ids that lost their slot.

    @classmethod
    def for_bags_of(cls, size: int) -> "Tally":
        slots = np.empty(_SLOTS_PER_ID * WIDTH << (size // WIDTH).bit_length(), np.int32)
        return cls(slots, *np.empty((4, size + WIDTH), np.int32))


@inline
def count_repeats(tally: Tally, size: int) -> int:
    """Reduce the first `size` ids of `tally.distinct` to the distinct ones, and say how many.

    They stay in the order of first sight, and `tally.counts` gets their counts.
    """
    slots, ids, counts, repeated, waiting = tally
    wanted = max(_SLOTS_PER_ID * size, min(4 * _SLOTS_PER_ID * size, _CACHED_SLOTS))
    bits = 4
    while 1 << bits < min(wanted, len(slots)):
        bits += 1

    # For now, `repeated` has each id's slot, `waiting` what it writes, and `counts` what it reads.
    for at in range(0, size, WIDTH):
        hashes = integers.load(ids, at) * _MULTIPLIER
        integers.store(repeated, at, hashes >> 32 - bits)
        integers.store(waiting, at, hashes << bits | integers.lane_numbers() + at)
    for i in range(size - 1, -1, -1):
        slots[np.uint32(repeated[np.uint64(i)])] = waiting[np.uint64(i)]
    for i in range(size):
        counts[i] = slots[np.uint32(repeated[i])]

    repeats = losers = 0
    for at in range(0, size, WIDTH):
        places = integers.lane_numbers() + at
        inside = places < size
        cells = integers.load(counts, at)
        own = integers.load(waiting, at)
        same = (cells ^ own) >> bits == 0
        is_first = cells == own
        integers.store(counts, at, integers.select(is_first, 1, 0))
        firsts = cells & (1 << bits) - 1
        repeats = integers.append(repeated, repeats, firsts, inside & same & ~is_first)
        losers = integers.append(waiting, losers, places, inside & ~same)
    for first in repeated[:repeats]:
        counts[np.uint64(first)] += 1
    _count_losers(tally, losers, bits)

    found = 0
    for at in range(0, size, WIDTH):
        times = integers.load(counts, at)
        kept = (times != 0) & (integers.lane_numbers() + at < size)
        integers.append(counts, found, times, kept)
        found = integers.append(ids, found, integers.load(ids, at), kept)
    return found


@inline
def _count_losers(tally: Tally, losers: int, bits: int) -> None:
    """Further rounds, an id at a time. In each, at least the first id keeps its slot."""
    slots, ids, counts, own_slots, waiting = tally
    multiplier = np.uint32(_MULTIPLIER)
    while losers:
        multiplier = np.uint32(multiplier * np.uint32(_MULTIPLIER))
        for i in range(losers):
            mixed = np.uint32(np.uint32(ids[np.uint64(waiting[i])]) * multiplier)
            own_slots[i] = np.int64(mixed) >> 32 - bits
        for i in range(losers - 1, -1, -1):
            slots[np.uint64(own_slots[np.uint64(i)])] = waiting[np.uint64(i)]
        left = 0
        for i in range(losers):
            place = waiting[i]
            first = np.uint64(slots[np.uint64(own_slots[i])])
            if ids[first] == ids[np.uint64(place)]:
                counts[first] += 1
            else:
                waiting[np.uint64(left)] = place
                left += 1
        losers = left
