"""Constants that are tuned to a compiler or a machine. No bound depends on them.

Unless one says otherwise, that is XLA's compiler for the CPU in JAX 0.10 and 0.12, on 2 cores of
an x86 with AVX-512.
"""

# The most terms whose loop is unrolled and so vectorised: of one word, of two, and of two where a
# product takes many steps for want of a fused multiply-add.
FAN_IN, FAN_IN_OF_PAIRS, FAN_IN_WITHOUT_FMA = 16, 8, 4
FAN_INS_WITH_EXPONENTS = 4, 8, 8  # pass by pass
MOST_LANES, FEWEST_LANES = 1024, 8
FEWEST_TERMS_IN_LANES = 2**15  # for which another pass is worth compiling
MOST_TERMS_AS_SLICES = 8  # of a sum that is faster as elementwise work
FEWEST_TERMS_IN_ONE_PASS = 2**10  # of an exact sum, by a model of an H100

# Steps on pairs: in one fusion, beyond which compiling takes ever longer, and that are cheaper to
# repeat than to store.
MOST_FUSED_STEPS, MOST_REPEATED_STEPS = 64, 1
FEWEST_ELEMENTS_APART = 2**12  # of a function that is compiled once, and so is not fused
MOST_HORNER_STEPS = 8  # between two stores of a pair
MOST_UNROLLED_TERMS, TERMS_IN_A_TURN = 20, 4  # of a fit. A longer chain is not vectorised

# Terms for each element of the operands and the result, up to which exact products are faster than
# one plain product or a few, and than the ten or so that give twice the precision.
THIN, THIN_BESIDE_SLICES = 2, 12
SHORTEST_BLOCK, ENTRIES_IN_CACHE = 512, 2**17  # of a product of matrices
DOUBLES_IN_A_BLOCK = 2**18  # of a correctly rounded product
LEAST_CHANCE_OF_A_SECOND_TRY = 0.05  # at single entries of it, for that to be worth compiling
MOST_PADDED_TERMS = 2**18  # of a sum under `reproducible` that is copied to share its code
FEWEST_SHARED = 6  # like operations under `reproducible`, to compile once and fuse no further
MOST_ENTRIES_UNROLLED = 2**19  # of matrices whose slices are all held at once
ELEMENTS_FOR_EACH_UPDATE = 8  # of a scatter, from which sorting the updates is the faster way
TERMS_IN_A_PASS, SIDE_OF_A_TILE = 8, 64  # of a product inside a factorization
MOST_TERMS_LEVEL_BY_LEVEL, FEWEST_FACTORS_STORED = 32, 32  # of a sum there, and of an update
ROWS_IN_A_TURN = 8  # of a product that is worked out again
TERMS_OF_WINDOWS = {"cpu": 2**16, "other": 2**23}  # in one block. The second is not tuned
