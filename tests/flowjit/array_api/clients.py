"""Runs scikit-learn and SciPy on tensors and on NumPy's arrays, and prints what differs.

It is a program of its own, because SciPy reads SCIPY_ARRAY_API once, as it is imported.
"""

import sys
import traceback
import warnings
from unittest.mock import patch

import numpy as np
import sklearn
from scipy import fft, special, stats  # noqa: F401
from scipy.cluster import hierarchy, vq  # noqa: F401
from sklearn import decomposition, discriminant_analysis, linear_model, metrics, preprocessing

import flowjit as flow
from flowjit.core.modes import dispatch_mode
from tests.interpreted import Interpreter
from tests.support import seeded, some

# These read nothing from a tensor but single numbers.
IN_FLOWJIT = """
PCA(2, svd_solver="full").fit_transform(X)
PCA(2, svd_solver="covariance_eigh", whiten=True).fit(X).transform(X)
PCA(2, svd_solver="randomized", power_iteration_normalizer="QR", random_state=0).fit_transform(X)
PCA(0.9, svd_solver="full").fit(X).score_samples(X)
Ridge(solver="svd").fit(X, y).predict(X)
Ridge(solver="svd").fit(X, y, sample_weight=p).score(X, y)
RidgeCV().fit(X, y).predict(X)
LinearDiscriminantAnalysis().fit(X, labels).predict_proba(X)
LinearDiscriminantAnalysis().fit(X, binary).predict(X)
LinearDiscriminantAnalysis().fit_transform(X, labels) ** 2
StandardScaler().fit_transform(with_nans)
StandardScaler().fit_transform(labels[:, None])
MinMaxScaler(clip=True).fit_transform(with_nans)
MaxAbsScaler().fit_transform(X)
Normalizer().fit_transform(X)
metrics.accuracy_score(labels, guesses)
metrics.average_precision_score(binary, p)
metrics.brier_score_loss(binary, p)
metrics.roc_curve(binary, p)
metrics.r2_score(y, z)
metrics.explained_variance_score(y, z)
metrics.mean_squared_error(y, z, sample_weight=p)
metrics.mean_absolute_error(y, z)
metrics.pairwise.euclidean_distances(X, X + 1)
metrics.pairwise.cosine_similarity(X)
metrics.pairwise.rbf_kernel(X)
special.logsumexp(X, axis=1), special.logsumexp(X, b=X, return_sign=True)
special.softmax(X, axis=0), special.log_softmax(X, axis=1)
special.xlogy(labels, p), special.rel_entr(p, 2 * p)
stats.describe(X)
stats.zscore(with_nans, nan_policy="omit")
stats.skew(X), stats.kurtosis(with_nans), stats.moment(X, order=3)
stats.sem(X), stats.variation(p), stats.gmean(p), stats.hmean(p), stats.circmean(z)
stats.quantile(z, 0.3), stats.iqr(z), stats.trim_mean(z, 0.1), stats.median_abs_deviation(z)
stats.rankdata(labels), stats.mode(labels)
fft.fft(z), fft.fft(labels), fft.hfft(z)
fft.irfft(fft.rfft(X, axis=0, norm="ortho"), axis=0)
fft.fftshift(fft.fft2(X)), fft.irfftn(fft.rfftn(X))
vq.whiten(X)
""".strip().splitlines()

# These hand some array to NumPy. docs/array-api.md lists both kinds.
THROUGH_NUMPY = """
RidgeClassifier(solver="svd").fit(X, labels).predict(X)
metrics.confusion_matrix(labels, guesses)
metrics.f1_score(labels, guesses, average="macro")
metrics.precision_recall_fscore_support(labels, guesses)
metrics.log_loss(binary, p)
metrics.roc_auc_score(binary, p)
metrics.median_absolute_error(y, z)
special.erf(X)
special.gammaln(p)
special.expit(X)
special.ndtri(p)
special.betainc(2.0, 3.0, p)
stats.entropy(p)
tuple(stats.pearsonr(y, z))
tuple(stats.ttest_ind(y, z))
stats.normaltest(z)
stats.chisquare(p)
stats.f_oneway(y, z)
stats.mannwhitneyu(y, z)
fft.dct(z)
vq.vq(X, X[:3])
vq.kmeans(X, 3, rng=0)
vq.kmeans2(X, X[:3], iter=1)
hierarchy.linkage(X, "ward")
hierarchy.fcluster(hierarchy.linkage(X), 3, "maxclust")
""".strip().splitlines()


def samples():
    rng = seeded()
    labels, guesses = (rng.permutation(np.arange(30) % 3) for _ in range(2))
    X = rng.normal(size=(30, 4)) * [1, 2, 4, 8] + labels[:, None]
    y, z, p = X @ [1, 2, 3, 4] + rng.normal(size=30), rng.normal(size=30), rng.uniform(0.1, 0.9, 30)
    found = {"X": X, "y": y, "z": z, "p": p, "labels": labels, "guesses": guesses}
    return found | {"binary": labels % 2, "with_nans": np.where(np.eye(30, 4, 1), np.nan, X)}


def leaves(value):
    return [y for x in value for y in leaves(x)] if isinstance(value, tuple | list) else [value]


def evaluate(line, convert):
    modules = decomposition, discriminant_analysis, linear_model, preprocessing
    scope = {name: getattr(x, name) for x in modules for name in x.__all__} | {"metrics": metrics}
    return leaves(eval(line, globals() | scope | {k: convert(x) for k, x in samples().items()}))


def spy(name):
    return patch.object(flow.Tensor, name, autospec=True, side_effect=getattr(flow.Tensor, name))


def compare(line, as_torch):
    expected = evaluate(line, np.array)
    with spy("__array__") as converted, spy("__dlpack__") as shared:
        found = evaluate(line, flow.tensor)
    assert as_torch or (converted.called or shared.called) is (line in THROUGH_NUMPY)
    for ours, theirs in zip(found, expected, strict=True):
        assert isinstance(ours, flow.Tensor) or not np.ndim(theirs)
        np.testing.assert_allclose(np.asarray(ours), theirs, 1e-9, 1e-11, strict=True)


def main(as_torch):
    lines = IN_FLOWJIT + THROUGH_NUMPY
    if as_torch:
        import torch

        # The clients now use their adapter for PyTorch, in which `roc_curve` has a fault.
        torch.set_default_dtype(torch.float64)
        lines = [x for x in lines if "roc_" not in x]
    sklearn.set_config(array_api_dispatch=True)
    warnings.simplefilter("error")
    for line in some(lines, 32):
        try:
            with dispatch_mode(Interpreter(takes_all=True)):
                compare(line, as_torch)
        except Exception:
            print(line, traceback.format_exc())
    print("compared")


if __name__ == "__main__":
    main("--as-torch" in sys.argv)
