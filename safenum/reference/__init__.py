"""What each kernel should compute, in mpmath and exact integers.

Nothing here uses JAX or shares code with the kernels. Inputs are read exactly. Real-valued
results are NumPy object arrays of `mpf` or `mpc`, good to `prec` bits, for
`safenum.testing.ulp_error`; results that are floating-point numbers by definition come in their
dtype.
"""

from safenum.reference import _context, random as random
from safenum.reference._algebra import (
    convolve as convolve,
    cumsum as cumsum,
    dot as dot,
    fftfreq as fftfreq,
    fma as fma,
    linspace as linspace,
    mean as mean,
    norm as norm,
    rfftfreq as rfftfreq,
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
    sinc as sinc,
    softmax as softmax,
    standardize as standardize,
    trapezoid as trapezoid,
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
from safenum.reference._special import special as special
from safenum.reference._spectra import csd as csd, istft as istft, stft as stft, welch as welch
from safenum.reference._transforms import (
    dct as dct,
    dctn as dctn,
    dst as dst,
    dstn as dstn,
    fft as fft,
    fftn as fftn,
    hfft as hfft,
    idct as idct,
    idctn as idctn,
    idst as idst,
    idstn as idstn,
    ifft as ifft,
    ifftn as ifftn,
    ihfft as ihfft,
    irfft as irfft,
    irfftn as irfftn,
    rfft as rfft,
    rfftn as rfftn,
)
from safenum.reference.random import normal_from_bits as normal_from_bits

for _name, _function in list(globals().items()):
    if callable(_function) and _function.__module__ != random.__name__:
        globals()[_name] = _function = _context.isolated(_function)
        _function.__module__, _function.__name__, _function.__qualname__ = __name__, _name, _name
