"""Random bits for the tests of samplers and rounding."""

import jax
import jax.numpy as jnp
import numpy as np


def documented_bits(key, tag, stream, count):
    """The specification in docs/random.md, on JAX's own implementation of the cipher."""
    from jax.extend.random import threefry_2x32

    def cipher(key, first, second):
        return np.asarray(threefry_2x32(key, np.array([first, second], "u4")))

    words = [*np.asarray(jax.random.key_data(key))]
    state = np.array([int.from_bytes(tag), len(words)], "u4")
    words += [0] * (len(words) % 2)
    for pair in [*zip(words[::2], words[1::2], strict=True), (0, stream)]:
        state = cipher(state, *pair)
    return cipher(state, np.zeros(count), np.arange(count)).T


def words(k):
    return np.stack([k >> np.uint64(32), k], -1).astype(np.uint32)


def hard_bits(rng, per_binade):
    """Each binade of the distances to the tail and to the centre, its ends included."""
    shifts = np.repeat(np.arange(1, 64, dtype=np.uint64), per_binade)
    k = (rng.integers(0, 2**64, shifts.size, dtype=np.uint64) | np.uint64(2**63)) >> shifts
    edges = np.uint64(1) << np.arange(63, dtype=np.uint64)
    k = np.concatenate([k, edges, edges - np.uint64(1)])
    uniform = rng.integers(0, 2**64, 30 * per_binade, dtype=np.uint64)
    return words(np.concatenate([k, np.uint64(2**63 - 1) - k, uniform]))


def bound(dtype):
    return 4 if jnp.finfo(dtype).bits >= 32 else 0.51
