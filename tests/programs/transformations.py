"""JAX's transformations, for an elementwise function of eight numbers."""

import jax
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from tests.support import mesh, shard_map


def in_shard_map(fun, out=("d",)):
    return shard_map(fun, mesh=mesh(), in_specs=PartitionSpec("d"), out_specs=PartitionSpec(*out))


TRANSFORMATIONS = {
    "plain": lambda f: f,
    "jit": jax.jit,
    "vmap": lambda f: lambda x: jax.vmap(f)(x.reshape(2, 4)),
    "jacrev": jax.jacrev,
    "jvp": lambda f: lambda x: jax.jvp(f, (x,), (x,)),
    "hessian": jax.hessian,
    "scan": lambda f: lambda x: lax.map(f, x.reshape(2, 4)),
    "checkpoint": lambda f: jax.jacrev(jax.checkpoint(f)),
    "sharded": lambda f: lambda x: f(jax.device_put(x, NamedSharding(mesh(), PartitionSpec("d")))),
    "shard_map": in_shard_map,
    "gradient of shard_map": lambda f: jax.jacrev(in_shard_map(f)),
}

# What gives the same results without a mesh, for `in_mpmath`.
ON_ONE_DEVICE = TRANSFORMATIONS | {
    "sharded": TRANSFORMATIONS["plain"],
    "shard_map": TRANSFORMATIONS["plain"],
    "gradient of shard_map": TRANSFORMATIONS["jacrev"],
}
