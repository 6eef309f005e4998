"""Seeded randomness that is the same on every machine and in every release: saved states and splits rest on it.

numpy doesn't promise stable streams from `Generator`, so this hashes counters instead (SplitMix64).
"""

import json

import numpy as np
import xxhash


def derive(*parts: object) -> int:
    """A 63-bit seed from JSON-able parts."""
    return xxhash.xxh64_intdigest(json.dumps(parts).encode()) >> 1


def small_seed(*parts: object) -> int:
    """As `derive`, small enough that any JSON tool keeps it exact."""
    return derive(*parts) >> 23


def hashes(seed: int, count: int, start: int = 0) -> np.ndarray:
    """Random 64-bit numbers: those numbered `start` to `start + count` for this seed."""
    counters = np.arange(start + 1, start + count + 1, dtype=np.uint64)
    return mixed(counters * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed))


def mixed(x: np.ndarray) -> np.ndarray:
    """For each 64-bit number, another that looks random. No two get the same."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def uniform(seed: int, count: int, start: int = 0) -> np.ndarray:
    """As `hashes`, as floats from 0 up to 1."""
    return (hashes(seed, count, start) >> np.uint64(11)) / 2.0**53


def permutation(seed: int, count: int) -> np.ndarray:
    """The order that sorts `hashes`, which is a bijection and so has no ties."""
    keys, bits = hashes(seed, count), np.uint64(count.bit_length())
    # Sorting is twice as fast as `argsort`, so each key carries its number in place of its lowest bits.
    tagged = np.sort(((keys >> bits) << bits) | np.arange(count, dtype=np.uint64))
    kept = tagged >> bits
    return np.argsort(keys) if (kept[1:] == kept[:-1]).any() else (tagged ^ (kept << bits)).astype(np.intp)


def distinct(seed: int, count: int, total: int) -> list[int]:
    """`count` different numbers below `total` (all, if there are fewer), each set as likely as any other."""
    if total <= 4 * count:
        return permutation(seed, total)[:count].tolist()
    found: dict[int, None] = {}
    drawn = 0
    while len(found) < count:
        found.update(dict.fromkeys((value * total) >> 64 for value in hashes(seed, count, drawn).tolist()))
        drawn += count
    return list(found)[:count]
