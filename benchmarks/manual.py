"""The rows of docs/performance.md, picked from the other modules."""

from . import (
    derivatives,
    factorizations,
    numerics,
    pairs,
    programs,
    reductions,
    reproducible,
    reproducible_factorizations,
    rounding,
    samplers,
    sweep,
    training,
    transforms,
)
from ._harness import suites

BOTH = "float32", "float64"
ROWS = {
    reductions: [
        *(f"{name} 2^22 {dtype} high" for name in ("sum", "var") for dtype in BOTH),
        *(f"matmul 1024x1024 {dtype} high" for dtype in BOTH),
    ],
    numerics: [*(f"solve 1024x1024 {dtype}" for dtype in BOTH), "softmax 4096x1024 float32"],
    factorizations: ["cholesky 512x512 float32"],
    transforms: [
        "fft 256x1024 complex64 high",
        "ifft 256x1024 complex128 high",
        "fft 1024x226 complex128 high",
        *(f"dct 1024x1024 {dtype} high" for dtype in BOTH),
    ],
    samplers: [f"normal 2^22 {dtype}" for dtype in ("bfloat16", *BOTH)],
    rounding: ["stochastic_round 2^22 to bfloat16, over a cast"],
    training: list(training.COMPARISONS),
    programs: ["value and gradient of network float32"],
    derivatives: list(derivatives.COMPARISONS),
    pairs: ["Lorenz, 1000 orbits", "matmul 512", "Gaussian process"],
    reproducible: [
        *(f"product 1024^2 {dtype}" for dtype in ("bfloat16", *BOTH)),
        *(
            f"{work} {dtype}"
            for work in (
                "product 1x1024x4096",
                "product 8x1024x4096",
                "decoding 1",
                "decoding 8",
                "prefill",
            )
            for dtype in reproducible.NARROW
        ),
        "cancelling product of 8 rows",
        "cancelling product of 1024 rows",
        *(f"exp 1e6 {dtype}" for dtype in BOTH),
        "sum 1e6 float32",
    ],
    reproducible_factorizations: [
        name for name in reproducible_factorizations.COMPARISONS if "reproducible" in name
    ],
    sweep: [
        *(
            f"{name} {dtype}"
            for name in ("matmul batch of 16x16", "cov 256x4096", "prod tall", "polyval 65536 100")
            for dtype in BOTH
        ),
        "log_softmax wide float32 gradient",
    ],
}
COMPARISONS = {name: module.COMPARISONS[name] for module, names in ROWS.items() for name in names}
COMPILED = [
    "var 2^22 float64 high",
    "Gaussian process",
    "gradient through eigh 128x128, ties",
    "limit of a slope at 1000 points",
    "product 1024^2 float32",
]


Ratio = suites("reductions", COMPARISONS)[1]
ONLY_COMPILED = "12 layers", "gradient of 12 layers", "norm of 100 leaves"
Compile = suites(
    "reductions",
    {name: COMPARISONS[name] for name in COMPILED}
    | {name: reproducible.COMPARISONS[name] for name in ONLY_COMPILED},
)[2]
