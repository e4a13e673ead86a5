import safenum
from safenum.report.error_free import textbook_two_sum

from ._harness import Comparison, normal_array, suites

COMPARISONS = {
    "two_sum 2^22 float32": Comparison(
        lambda: list(normal_array((2, 2**22), "float32")),
        safenum.two_sum,
        textbook_two_sum,
        "the unguarded formula",
    ),
    "fma 2^22 float32": Comparison(
        lambda: list(normal_array((3, 2**22), "float32")),
        safenum.fma,
        lambda a, b, c: a * b + c,
        "a * b + c",
    ),
}

Speed, Ratio, Compile, Error = suites("error-free", COMPARISONS)
