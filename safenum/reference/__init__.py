"""What each kernel should compute, in mpmath and exact integers.

Nothing here uses JAX or shares code with the kernels. Inputs are read exactly. Real-valued
results are NumPy object arrays of `mpf` or `mpc`, good to `prec` bits, for
`safenum.testing.ulp_error`; results that are floating-point numbers by definition come in their
dtype.
"""

from safenum.reference import random as random
from safenum.reference._algebra import (
    cumsum as cumsum,
    dot as dot,
    fma as fma,
    mean as mean,
    norm as norm,
    segment_sum as segment_sum,
    std as std,
    sum as sum,
    two_prod as two_prod,
    var as var,
)
from safenum.reference._formulas import (
    corrcoef as corrcoef,
    cov as cov,
    cross as cross,
    cumprod as cumprod,
    log_softmax as log_softmax,
    logsumexp as logsumexp,
    polyval as polyval,
    prod as prod,
    softmax as softmax,
    standardize as standardize,
    trapezoid as trapezoid,
)
from safenum.reference._grids import (
    fftfreq as fftfreq,
    linspace as linspace,
    rfftfreq as rfftfreq,
    sinc as sinc,
)
from safenum.reference._matrices import (
    cholesky as cholesky,
    det as det,
    eigh as eigh,
    expm as expm,
    inv as inv,
    lstsq as lstsq,
    lu_factor as lu_factor,
    matrix_power as matrix_power,
    pinv as pinv,
    polyfit as polyfit,
    qr as qr,
    solve as solve,
    svd as svd,
)
from safenum.reference._numbers import exact as exact
from safenum.reference._quantization import quantize as quantize
from safenum.reference._rounding import (
    neighbours as neighbours,
    round_nearest as round_nearest,
    stochastic_add_bits as stochastic_add_bits,
    stochastic_round_bits as stochastic_round_bits,
    two_sum as two_sum,
)
from safenum.reference._several_axes import (
    convolve as convolve,
    dctn as dctn,
    dstn as dstn,
    fftn as fftn,
    idctn as idctn,
    idstn as idstn,
    ifftn as ifftn,
    irfftn as irfftn,
    rfftn as rfftn,
)
from safenum.reference._spectra import csd as csd, istft as istft, stft as stft, welch as welch
from safenum.reference._transforms import (
    dct as dct,
    dst as dst,
    fft as fft,
    hfft as hfft,
    idct as idct,
    idst as idst,
    ifft as ifft,
    ihfft as ihfft,
    irfft as irfft,
    rfft as rfft,
)
from safenum.reference.random import normal_from_bits as normal_from_bits

for _function in list(globals().values()):
    if callable(_function) and _function.__module__.startswith(f"{__name__}._"):
        _function.__module__ = __name__
