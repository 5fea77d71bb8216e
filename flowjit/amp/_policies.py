"""The ops whose floats autocast casts, by name and type of device. The choices are PyTorch's."""

_LOWER = """
    __matmul__ __rmatmul__ addbmm addmm baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d conv_transpose3d einsum linear matmul mm multi_dot
    multi_head_attention_forward prelu scaled_dot_product_attention vecdot
"""
_FLOAT32 = """
    binary_cross_entropy binary_cross_entropy_with_logits cdist cosine_embedding_loss cross_entropy
    ctc_loss hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss mse_loss
    multi_margin_loss multilabel_margin_loss nll_loss poisson_nll_loss prod smooth_l1_loss
    soft_margin_loss triplet_margin_loss
"""
# A GPU has none of these for halves either, so they take float32 there too.
_FLOAT32 += """
    cholesky cholesky_ex cholesky_inverse cholesky_solve cond eig eigh eigvals eigvalsh fft fft2
    fftn geqrf hfft householder_product ifft ifft2 ifftn ihfft inv inv_ex inverse irfft irfft2
    irfftn lstsq lu_solve matrix_rank nanquantile orgqr ormqr pinv pinverse polar qr quantile rfft
    rfft2 rfftn solve stft svd svdvals tensorinv tensorsolve triangular_solve view_as_complex
"""
_FLOAT32_ON_CPU = """
    adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d fractional_max_pool2d fractional_max_pool3d
    grid_sample max_pool3d max_unpool2d max_unpool3d trace
"""
_FLOAT32_ON_GPU = """
    __pow__ __rpow__ __rtruediv__ acos asin cosh cosine_similarity cumprod cumsum dist erfinv exp
    expm1 group_norm interpolate layer_norm log log10 log1p log2 log_softmax logsumexp matrix_norm
    norm normalize pdist pow reciprocal renorm rms_norm rsqrt sinh softmax softmin softplus sum tan
    vector_norm
"""
_WIDEST_ON_GPU = """
    addcdiv addcmul atan2 bilinear cross dot grid_sample index_put scatter_add vdot
"""


def _table(**names: str) -> dict[str, str]:
    return {name: policy for policy, listed in names.items() for name in listed.split()}


POLICIES = {
    "cpu": _table(
        lower=f"{_LOWER} tensordot", float32=_FLOAT32 + _FLOAT32_ON_CPU, widest="index_copy"
    ),
    "cuda": _table(
        lower=f"{_LOWER} addmv addr inner mv tensordot",
        float32=_FLOAT32 + _FLOAT32_ON_GPU,
        widest=_WIDEST_ON_GPU,
    ),
}
