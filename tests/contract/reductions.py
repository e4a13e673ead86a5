import jax.numpy as jnp
import numpy as np

from tests.contract.row import Row

MASK = np.arange(18).reshape(3, 6) % 4 > 0
IDS = np.array([2, 0, 2], "i4")
MATRICES = ((3, 6), (6, 2))


def row(name, *arguments, shapes=((3, 6),), dtype="float32", linear=False, oracle=None, **options):
    def call(f, *operands):
        return f(*operands, *arguments, **options)

    return Row(f"numpy.{name}", call, shapes, dtype, linear, oracle)


ROWS = [
    row("sum", 1, where=MASK, linear=True),
    row("nansum", initial=0.5, keepdims=True),
    row("mean", 0, dtype="complex64", linear=True),
    row("nanmean", (1, 0)),
    Row("numpy.average", lambda f, x, w: f(x, 1, w), ((3, 6), (6,))),
    row("var", 1, ddof=1, where=MASK),
    row("std", dtype="complex64"),
    row("nanvar", 0, keepdims=True),
    row("nanstd", -1),
    row("cumsum", 1, linear=True),
    row("nancumsum"),
    row("cumulative_sum", axis=0, include_initial=True, linear=True),
    row("trace", 1, linear=True),
    row("dot", shapes=MATRICES),
    row("vdot", shapes=((3, 2), (6,)), dtype="complex64"),
    row("inner", shapes=((3, 6), (6,))),
    row("vecdot", shapes=((3, 6), (3, 6)), axis=0),
    row("matmul", shapes=MATRICES, dtype="complex64"),
    row("tensordot", ([1], [0]), shapes=MATRICES),
    row("matvec", shapes=((3, 6), (6,)), oracle=jnp.matmul),
    row("vecmat", shapes=((6,), (6, 2)), oracle=jnp.matmul),
    Row("numpy.einsum", lambda f, *xs: f("ij,jk,k->i", *xs), (*MATRICES, (2,))),
    row("linalg.norm", 1.5, 1),
    row("linalg.vector_norm", ord=1, dtype="complex64"),
    row("linalg.matrix_norm"),
    row("linalg.trace", offset=-1, linear=True),
    row("linalg.matmul", shapes=MATRICES),
    row("linalg.vecdot", shapes=((3, 6), (3, 6))),
    row("linalg.tensordot", axes=1, shapes=MATRICES),
    row("take", IDS, 0, linear=True),
    row("take_along_axis", np.array([[5, 0, 5]] * 3, "i4"), 1, linear=True),
    Row("numpy.bincount", lambda f, w: f(IDS, w, length=4), ((3,),), linear=True),
    Row(
        "numpy.histogram", lambda f, w: f(np.array([2, 0, 2], "f4"), 2, (0, 4), w, True)[0], ((3,),)
    ),
    Row("ops.segment_sum", lambda f, x: f(x, IDS, 4), linear=True),
]
