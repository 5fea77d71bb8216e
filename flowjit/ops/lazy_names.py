"""The module, form and names of the ops that load lazily. `make stubs` writes this."""

LINES = """
flowjit.ops.buffers function asarray frombuffer
flowjit.ops.diff_trapezoid function cumulative_trapezoid diff gradient trapezoid trapz
flowjit.ops.diff_trapezoid method diff
flowjit.ops.fft.stft function istft stft
flowjit.ops.fft.stft method istft stft
flowjit.ops.fft.transforms kernels fft.fftn
flowjit.ops.fft.windows function bartlett_window blackman_window hamming_window hann_window
flowjit.ops.fft.windows function kaiser_window
flowjit.ops.histogram function histogram histogramdd
flowjit.ops.histogram method histogram
flowjit.ops.in_place_functions function abs_ acos_ acosh_ addmv_ arccos_ arccosh_ arcsin_ arcsinh_
flowjit.ops.in_place_functions function arctan_ arctanh_ asin_ asinh_ atan_ atanh_ ceil_ clamp_
flowjit.ops.in_place_functions function clamp_max_ clamp_min_ clip_ conj_physical_ cos_ cosh_
flowjit.ops.in_place_functions function deg2rad_ detach_ erf_ erfc_ exp2_ exp_ expm1_ fill_ fix_
flowjit.ops.in_place_functions function floor_ frac_ gcd_ i0_ lcm_ ldexp_ log10_ log1p_ log2_ log_
flowjit.ops.in_place_functions function logit_ nan_to_num_ neg_ negative_ rad2deg_ reciprocal_ relu_
flowjit.ops.in_place_functions function round_ rsqrt_ sigmoid_ sin_ sinc_ sinh_ sqrt_ square_ tan_
flowjit.ops.in_place_functions function tanh_ trunc_ xlogy_
flowjit.ops.in_place_functions method arccos_ arccosh_ arcsin_ arcsinh_ arctan2_ arctan_ arctanh_
flowjit.ops.in_place_functions method float_power_ greater_ greater_equal_ less_ less_equal_
flowjit.ops.in_place_functions method mvlgamma_ not_equal_ polygamma_ swapaxes_ swapdims_
flowjit.ops.interop.pinning method is_pinned pin_memory
flowjit.ops.linalg.blas function addbmm addmm addmv addr baddbmm bmm cross dot ger inner kron mm mv
flowjit.ops.linalg.blas function outer tensordot vander vdot
flowjit.ops.linalg.blas linalg cross multi_dot vander vecdot
flowjit.ops.linalg.blas method addbmm addbmm_ addmm addmm_ addmv addmv_ addr addr_ baddbmm baddbmm_
flowjit.ops.linalg.blas method bmm cross dot ger inner kron mm mv outer vdot
flowjit.ops.linalg.cholesky function cholesky cholesky_inverse cholesky_solve
flowjit.ops.linalg.cholesky kernels linalg.cholesky
flowjit.ops.linalg.cholesky linalg cholesky cholesky_ex
flowjit.ops.linalg.cholesky method cholesky cholesky_inverse cholesky_solve
flowjit.ops.linalg.determinants function det logdet slogdet
flowjit.ops.linalg.determinants kernels linalg.det
flowjit.ops.linalg.determinants linalg det slogdet
flowjit.ops.linalg.determinants method det logdet slogdet
flowjit.ops.linalg.einsum function einsum
flowjit.ops.linalg.householder function orgqr ormqr
flowjit.ops.linalg.householder linalg householder_product
flowjit.ops.linalg.householder method orgqr ormqr
flowjit.ops.linalg.inverse function inverse
flowjit.ops.linalg.inverse kernels linalg.inv linalg.inv_ex
flowjit.ops.linalg.inverse linalg inv inv_ex
flowjit.ops.linalg.inverse method inverse
flowjit.ops.linalg.lapack function geqrf pinverse qr svd
flowjit.ops.linalg.lapack library_call geqrf linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh
flowjit.ops.linalg.lapack library_call linalg.lstsq linalg.matrix_rank linalg.pinv linalg.qr
flowjit.ops.linalg.lapack library_call linalg.svd linalg.svdvals
flowjit.ops.linalg.lapack linalg eig eigh eigvals eigvalsh lstsq matrix_rank pinv qr svd svdvals
flowjit.ops.linalg.lapack method geqrf pinverse qr svd
flowjit.ops.linalg.low_rank function pca_lowrank svd_lowrank
flowjit.ops.linalg.lu function lu lu_solve lu_unpack
flowjit.ops.linalg.lu kernels linalg.lu_factor
flowjit.ops.linalg.lu linalg lu lu_factor lu_factor_ex lu_solve
flowjit.ops.linalg.lu method lu lu_solve
flowjit.ops.linalg.matrix_functions function matrix_exp matrix_power
flowjit.ops.linalg.matrix_functions linalg matrix_exp matrix_power
flowjit.ops.linalg.matrix_functions method matrix_exp matrix_power
flowjit.ops.linalg.norm function norm
flowjit.ops.linalg.norm linalg cond matrix_norm norm
flowjit.ops.linalg.norm method norm
flowjit.ops.linalg.solve kernels linalg.solve
flowjit.ops.linalg.solve linalg solve solve_ex tensorinv tensorsolve
flowjit.ops.linalg.symmetric kernels linalg.ldl_factor
flowjit.ops.linalg.symmetric linalg ldl_factor ldl_factor_ex ldl_solve
flowjit.ops.linalg.triangular function triangular_solve
flowjit.ops.linalg.triangular kernels linalg.solve_triangular
flowjit.ops.linalg.triangular linalg solve_triangular
flowjit.ops.linalg.triangular method triangular_solve
flowjit.ops.nn.activations kernels elu gelu hardswish hardtanh leaky_relu mish silu softplus
flowjit.ops.nn.attention kernels scaled_dot_product_attention
flowjit.ops.nn.convolution kernels conv2d
flowjit.ops.nn.dropout kernels dropout
flowjit.ops.nn.gradients kernels clip_grad_norm_
flowjit.ops.nn.losses kernels mse_loss nll_loss
flowjit.ops.nn.normalization kernels layer_norm
flowjit.ops.nn.optimizer_updates kernels adadelta adagrad adam adamax asgd nadam radam rmsprop rprop
flowjit.ops.nn.optimizer_updates kernels sgd
flowjit.ops.nn.pooling kernels max_pool2d
flowjit.ops.nn.quantized kernels quantized_linear
flowjit.ops.nn.recurrent kernels rnn
flowjit.ops.nn_names function adaptive_avg_pool1d adaptive_max_pool1d alpha_dropout alpha_dropout_
flowjit.ops.nn_names function avg_pool1d batch_norm bilinear celu celu_ channel_shuffle conv1d
flowjit.ops.nn_names function conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
flowjit.ops.nn_names function cosine_similarity dropout dropout_ embedding feature_alpha_dropout
flowjit.ops.nn_names function feature_alpha_dropout_ grid_sampler grid_sampler_2d grid_sampler_3d
flowjit.ops.nn_names function group_norm hardshrink instance_norm layer_norm max_pool1d max_pool2d
flowjit.ops.nn_names function max_pool3d native_batch_norm native_group_norm native_layer_norm
flowjit.ops.nn_names function pairwise_distance pdist pixel_shuffle pixel_unshuffle prelu rms_norm
flowjit.ops.nn_names function rrelu rrelu_ selu selu_ threshold threshold_
flowjit.ops.nn_names method hardshrink prelu
flowjit.ops.pointwise.bessel kernels special.airy_ai special.bessel_j0 special.bessel_j1
flowjit.ops.pointwise.bessel kernels special.bessel_y0 special.bessel_y1 special.modified_bessel_i0
flowjit.ops.pointwise.bessel kernels special.modified_bessel_i1 special.modified_bessel_k0
flowjit.ops.pointwise.bessel kernels special.modified_bessel_k1 special.scaled_modified_bessel_k0
flowjit.ops.pointwise.bessel kernels special.scaled_modified_bessel_k1 special.spherical_bessel_j0
flowjit.ops.pointwise.bessel special airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1
flowjit.ops.pointwise.bessel special modified_bessel_i0 modified_bessel_i1 modified_bessel_k0
flowjit.ops.pointwise.bessel special modified_bessel_k1 scaled_modified_bessel_k0
flowjit.ops.pointwise.bessel special scaled_modified_bessel_k1 spherical_bessel_j0
flowjit.ops.pointwise.float_bits function copysign float_power frexp heaviside ldexp nextafter
flowjit.ops.pointwise.float_bits function signbit
flowjit.ops.pointwise.float_bits kernels copysign frexp ldexp nextafter signbit
flowjit.ops.pointwise.float_bits method copysign copysign_ float_power frexp heaviside heaviside_
flowjit.ops.pointwise.float_bits method ldexp ldexp_ nextafter nextafter_ signbit
flowjit.ops.pointwise.gcd function gcd lcm
flowjit.ops.pointwise.gcd kernels gcd
flowjit.ops.pointwise.gcd method gcd gcd_ lcm lcm_
flowjit.ops.pointwise.isclose function allclose equal isclose
flowjit.ops.pointwise.isclose kernels isclose
flowjit.ops.pointwise.isclose method allclose equal isclose
flowjit.ops.pointwise.lerp_addcmul function addcdiv addcmul lerp
flowjit.ops.pointwise.lerp_addcmul kernels addcdiv addcmul lerp
flowjit.ops.pointwise.lerp_addcmul method addcdiv addcdiv_ addcmul addcmul_ lerp lerp_
flowjit.ops.pointwise.series function igamma igammac
flowjit.ops.pointwise.series kernels igamma special.chebyshev_polynomial_t
flowjit.ops.pointwise.series method igamma igamma_ igammac igammac_
flowjit.ops.pointwise.series special chebyshev_polynomial_t chebyshev_polynomial_u
flowjit.ops.pointwise.series special chebyshev_polynomial_v chebyshev_polynomial_w gammainc
flowjit.ops.pointwise.series special gammaincc hermite_polynomial_h hermite_polynomial_he
flowjit.ops.pointwise.series special laguerre_polynomial_l legendre_polynomial_p
flowjit.ops.pointwise.series special shifted_chebyshev_polynomial_t shifted_chebyshev_polynomial_u
flowjit.ops.pointwise.series special shifted_chebyshev_polynomial_v shifted_chebyshev_polynomial_w
flowjit.ops.pointwise.series special zeta
flowjit.ops.pointwise.special function digamma erf erfc erfinv i0 lgamma logit mvlgamma polygamma
flowjit.ops.pointwise.special function sinc xlogy
flowjit.ops.pointwise.special kernels digamma erf erfc erfinv i0 lgamma logit polygamma sinc
flowjit.ops.pointwise.special kernels special.entr special.erfcx special.i0e special.i1 special.i1e
flowjit.ops.pointwise.special kernels special.log_ndtr special.ndtr special.ndtri special.xlog1py
flowjit.ops.pointwise.special kernels xlogy
flowjit.ops.pointwise.special method digamma digamma_ erf erf_ erfc erfc_ erfinv erfinv_ i0 i0_
flowjit.ops.pointwise.special method lgamma lgamma_ logit logit_ mvlgamma polygamma sinc sinc_ xlogy
flowjit.ops.pointwise.special method xlogy_
flowjit.ops.pointwise.special special digamma entr erf erfc erfcx erfinv gammaln i0 i0e i1 i1e
flowjit.ops.pointwise.special special log_ndtr logit multigammaln ndtr ndtri polygamma psi sinc
flowjit.ops.pointwise.special special xlog1py xlogy
flowjit.ops.pointwise.trigonometry function acos acosh angle arccos arccosh arcsin arcsinh arctan
flowjit.ops.pointwise.trigonometry function arctan2 arctanh asin asinh atan atan2 atanh cos cosh
flowjit.ops.pointwise.trigonometry function deg2rad hypot rad2deg sin sinh tan
flowjit.ops.pointwise.trigonometry kernels acos acosh angle asin asinh atan atan2 atanh cos cosh
flowjit.ops.pointwise.trigonometry kernels hypot sin sinh tan
flowjit.ops.pointwise.trigonometry method acos acos_ acosh acosh_ angle arccos arccosh arcsin
flowjit.ops.pointwise.trigonometry method arcsinh arctan arctan2 arctanh asin asin_ asinh asinh_
flowjit.ops.pointwise.trigonometry method atan atan2 atan2_ atan_ atanh atanh_ cos cos_ cosh cosh_
flowjit.ops.pointwise.trigonometry method deg2rad deg2rad_ hypot hypot_ rad2deg rad2deg_ sin sin_
flowjit.ops.pointwise.trigonometry method sinh sinh_ tan tan_
flowjit.ops.queries function get_device is_nonzero is_same_size is_signed
flowjit.ops.queries method __div__ __rdiv__ __reversed__ apply_ dim_order get_device is_ipu is_maia
flowjit.ops.queries method is_meta is_mkldnn is_mps is_mtia is_nested is_nonzero is_same_size
flowjit.ops.queries method is_signed is_sparse_csr is_vulkan is_xla is_xpu retains_grad to_dense
flowjit.ops.reduce.statistics function corrcoef cov std std_mean var var_mean
flowjit.ops.reduce.statistics kernels std var
flowjit.ops.reduce.statistics method corrcoef cov std var
flowjit.ops.rejection_sampling function _sample_dirichlet _standard_gamma _standard_gamma_grad
flowjit.ops.rejection_sampling function binomial poisson
flowjit.ops.rejection_sampling kernels _standard_gamma _standard_gamma_grad binomial poisson
flowjit.ops.rejection_sampling kernels von_mises
flowjit.ops.selection function combinations fill nonzero_static
flowjit.ops.selection method nonzero_static
flowjit.ops.shape.resize function as_strided_ empty_permuted empty_strided resize_as_
flowjit.ops.shape.resize method as_strided_ is_set_to new_empty_strided resize_ resize_as_ set_
flowjit.ops.shape.view_copies function alias_copy as_strided_copy as_strided_scatter detach_copy
flowjit.ops.shape.view_copies function diagonal_copy expand_copy narrow_copy permute_copy
flowjit.ops.shape.view_copies function select_copy slice_copy split_copy split_with_sizes_copy
flowjit.ops.shape.view_copies function squeeze_copy t_copy transpose_copy unbind_copy unfold_copy
flowjit.ops.shape.view_copies function unsafe_chunk unsafe_split unsafe_split_with_sizes
flowjit.ops.shape.view_copies function unsqueeze_copy view_copy
flowjit.ops.shape.view_copies method as_strided_scatter narrow_copy unsafe_chunk unsafe_split
flowjit.ops.shape.view_copies method unsafe_split_with_sizes
flowjit.ops.tensor_lists function _foreach_abs _foreach_abs_ _foreach_acos _foreach_acos_
flowjit.ops.tensor_lists function _foreach_add _foreach_add_ _foreach_addcdiv _foreach_addcdiv_
flowjit.ops.tensor_lists function _foreach_addcmul _foreach_addcmul_ _foreach_asin _foreach_asin_
flowjit.ops.tensor_lists function _foreach_atan _foreach_atan_ _foreach_ceil _foreach_ceil_
flowjit.ops.tensor_lists function _foreach_clamp_max _foreach_clamp_max_ _foreach_clamp_min
flowjit.ops.tensor_lists function _foreach_clamp_min_ _foreach_copy_ _foreach_cos _foreach_cos_
flowjit.ops.tensor_lists function _foreach_cosh _foreach_cosh_ _foreach_div _foreach_div_
flowjit.ops.tensor_lists function _foreach_erf _foreach_erf_ _foreach_erfc _foreach_erfc_
flowjit.ops.tensor_lists function _foreach_exp _foreach_exp_ _foreach_expm1 _foreach_expm1_
flowjit.ops.tensor_lists function _foreach_floor _foreach_floor_ _foreach_frac _foreach_frac_
flowjit.ops.tensor_lists function _foreach_lerp _foreach_lerp_ _foreach_lgamma _foreach_lgamma_
flowjit.ops.tensor_lists function _foreach_log _foreach_log10 _foreach_log10_ _foreach_log1p
flowjit.ops.tensor_lists function _foreach_log1p_ _foreach_log2 _foreach_log2_ _foreach_log_
flowjit.ops.tensor_lists function _foreach_max _foreach_maximum _foreach_maximum_ _foreach_minimum
flowjit.ops.tensor_lists function _foreach_minimum_ _foreach_mul _foreach_mul_ _foreach_neg
flowjit.ops.tensor_lists function _foreach_neg_ _foreach_norm _foreach_pow _foreach_pow_
flowjit.ops.tensor_lists function _foreach_reciprocal _foreach_reciprocal_ _foreach_round
flowjit.ops.tensor_lists function _foreach_round_ _foreach_rsqrt _foreach_rsqrt_ _foreach_sigmoid
flowjit.ops.tensor_lists function _foreach_sigmoid_ _foreach_sign _foreach_sign_ _foreach_sin
flowjit.ops.tensor_lists function _foreach_sin_ _foreach_sinh _foreach_sinh_ _foreach_sqrt
flowjit.ops.tensor_lists function _foreach_sqrt_ _foreach_sub _foreach_sub_ _foreach_tan
flowjit.ops.tensor_lists function _foreach_tan_ _foreach_tanh _foreach_tanh_ _foreach_trunc
flowjit.ops.tensor_lists function _foreach_trunc_ _foreach_zero_
flowjit.ops.unique function bincount histc isin mode unique unique_consecutive
flowjit.ops.unique method bincount histc mode unique unique_consecutive
"""
