"""Special functions, as in `torch.special`."""

from flowjit._pickling import publish as _publish
from flowjit.ops.pointwise.exp_log import exp2, expm1, log1p
from flowjit.ops.pointwise.exp_log import sigmoid as expit
from flowjit.ops.pointwise.rounding import round
from flowjit.ops.pointwise.special import (
    digamma,
    entr,
    erf,
    erfc,
    erfcx,
    erfinv,
    i0,
    i0e,
    i1,
    i1e,
    log_ndtr,
    logit,
    ndtr,
    ndtri,
    polygamma,
    sinc,
    xlog1py,
    xlogy,
)  # fmt: skip
from flowjit.ops.pointwise.special import digamma as psi
from flowjit.ops.pointwise.special import lgamma as gammaln
from flowjit.ops.pointwise.special import mvlgamma as multigammaln
from flowjit.ops.reduce.softmax import log_softmax, logsumexp, softmax

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammaln", "i0",
    "i0e", "i1", "i1e", "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp", "multigammaln",
    "ndtr", "ndtri", "polygamma", "psi", "round", "sinc", "softmax", "xlog1py", "xlogy",
]  # fmt: skip

_publish(__name__)
