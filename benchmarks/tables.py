"""The report's tables, in order: what each shows, and the target for its geometric mean."""

from typing import NamedTuple


class About(NamedTuple):
    title: str
    text: str
    mean_target: float | None = None


_TRAINING = {
    "training-eager": About(
        "Training steps, eager",
        "Forward, backward and the optimiser's step of the programs in `benchmarks/programs`.",
        1.3,
    ),
    "training-compiled": About(
        "Training steps, compiled",
        "The whole step under `flow.compile`, against the faster of eager PyTorch and "
        "`torch.compile` of the model and its loss.",
        2.0,
    ),
    "training-jax": About(
        "Small training steps, against JAX", "The whole step is compiled on both sides.", 0.8
    ),
    "eager-step": About(
        "ResNet-50 step, eager",
        "The model of `examples/resnet.py` on 224×224 images: forward, cross-entropy, backward and "
        "SGD with momentum. flowjit has the default layout, and PyTorch the faster of its two.",
        1.25,
    ),
    "compiled-step": About(
        "ResNet-50 step, compiled",
        "The whole step under `flow.compile`, against the same eager PyTorch.",
    ),
    "both-compiled": About(
        "ResNet-50 step, against torch.compile",
        "The same compiled step. The peer is the faster of eager PyTorch and `torch.compile` with "
        "`channels_last`.",
        1.25,
    ),
    "two-ranks-eager": About(
        "ResNet-50 on two ranks, eager",
        "The step under `DistributedDataParallel`, with one thread and a whole batch for each "
        "rank. The peer is eager PyTorch on gloo, in its faster layout.",
        1.3,
    ),
    "two-ranks-compiled": About(
        "ResNet-50 on two ranks, compiled", "The same, with our step under `flow.compile`.", 1.3
    ),
    "backend-steps": About(
        "Fine-tuning under torch.compile",
        "With the flowjit back end, against the faster of Inductor and eager PyTorch. The model is "
        "compiled, and the loss and the fused AdamW are PyTorch's.",
        1.2,
    ),
    "recurrent": About(
        "Recurrent layers", "A training step with Adam, in eager mode in both libraries.", 1.2
    ),
    "per-sample": About(
        "Per-sample gradients", "`vmap` of `grad` under `flow.compile`, against `torch.func`.", 2.0
    ),
}
_PROGRAMS = {
    "inference": About(
        "Inference",
        "With random weights. GPT-2 is that of `examples/gpt2.py`, and eager in both libraries.",
    ),
    "backend": About(
        "Published models under torch.compile",
        "With the flowjit back end, against the faster of Inductor and eager PyTorch. A language "
        "model generates 16 tokens with its cache.",
        1.3,
    ),
    "serving": About(
        "Exported programs",
        "Both files allow any batch size. The new process has a precompiled cache, and may compile "
        "nothing. ONNX Runtime takes a NumPy array in every row.",
    ),
    "engines": About(
        "Exported models, against the serving engines",
        "In float32, against the fastest of ONNX Runtime, OpenVINO and eager PyTorch. The files "
        "allow any batch and length, and OpenVINO is then told the one shape.",
        1.2,
    ),
    "tokens": About(
        "A language model, compiled",
        "SmolLM2-135M of `examples/chat.py` under `flow.compile`, and eager in PyTorch.",
        1.8,
    ),
    "decoding-eager": About(
        "Decoding at a new length, eager",
        "A Llama of 135 million parameters, with random weights, whose cache grows by `cat`.",
    ),
    "llama-cpp": About(
        "A language model, against llama.cpp",
        "SmolLM2-135M of `examples/chat.py`, exported. Tokens follow the prompt, each at a new "
        "position. llama.cpp is timed by `llama-bench`, with Q8_0 and Q4_0 for 8 and 4 bits. "
        "It is conda-forge's build, which lacks AVX2, so these ratios flatter flowjit.",
        1.1,
    ),
    "new-shapes": About(
        "A new shape at every call",
        "No call has the shape of an earlier one. The peer is eager PyTorch.",
        1.0,
    ),
    "examples": About("Example programs", "Those that run in either library, in eager mode."),
    "loader": About(
        "Loading images",
        "The time for each image, in an epoch of JPEGs in batches of 32 with new workers. Both "
        "sides decode with Pillow at full size. The Pillow dataset is the same for both loaders, "
        "so it mostly times Pillow. The Swin recipe is that of `examples/train_folder.py`. Its "
        "peer is the fastest of torchvision's transforms, its `v2` transforms, and timm's, whose "
        "RandAugment is a heavier one.",
    ),
}
_STARTING = {
    "startup": About(
        "Starting and compiling",
        "A new process is timed from its start to its answer. A first call is on an empty cache, "
        "after Numba has started.",
    ),
    "backend-first": About(
        "The first result under torch.compile",
        "With empty caches, from `torch.compile` until the first call returns.",
        2.0,
    ),
    "first-step": About(
        "The first step, from an empty cache",
        "From the import to the first loss. The peer is the checkout given as `--baseline`.",
        2.0,
    ),
    "memory": About(
        "Memory",
        "The peak of a training process, and the total of a loader's processes. Growth is shown "
        "against flowjit's own earlier figure.",
    ),
}
_OPS = {
    "fusion": About(
        "Fused functions",
        "`flow.compile` against the faster of `torch.compile` and `jax.jit`, on the functions in "
        "`benchmarks/fusion.py`.",
        1.2,
    ),
    "attention": About(
        "Attention", "`scaled_dot_product_attention` and its gradients, in eager mode.", 1.3
    ),
    "layers": About(
        "ResNet-50's convolutions",
        "The forward pass and both gradients at batch 8, in the default layout for both libraries. "
        "A 3×3 layer with no stride counts half of the arithmetic, as in Winograd's method.",
    ),
    "matmul": About("Matrix products", "Against the faster of PyTorch and NumPy.", 1.1),
    "fourier": About(
        "Fourier transforms",
        "`rfft` of batches, against the faster of PyTorch and SciPy, which is in NumPy's column.",
        1.0,
    ),
    "headline": About(
        "Masks, minima, indexing and inverses",
        "Against the faster of PyTorch and NumPy. The two smaller sizes fit in the caches.",
        2.5,
    ),
    "sweep": About("Everyday ops", "On 1000×1000 tensors.", 1.5),
    "solvers": About("Batches of small solvers", "`solve`, `det` and `cholesky`."),
    "small": About("Small tensors", "These measure the cost of a call.", 1.0),
}
_OWN = {
    "decoding-compiled": About(
        "Decoding at a new length, compiled", "The peer is flowjit's own eager mode.", 1.1
    ),
    "serving-new-sizes": About(
        "Exported programs at a new size",
        "Each call has a batch and a length that no earlier one had together. The peer is a second "
        "call at that size.",
    ),
    "tiny-fusion": About(
        "Fused functions on small tensors",
        "Against flowjit's own eager mode, which shows the cost of recording.",
    ),
}
_CUDA = {
    "cuda-streaming": About(
        "CUDA: masks, minima and indexing", "The two largest sizes exceed any GPU's cache.", 1.2
    ),
    "cuda-inverse": About("CUDA: batches of inverses", "A thread takes each matrix."),
    "cuda-matmul": About("CUDA: matrix products", "Against cuBLAS, with TF32 off."),
    "cuda-half-matmul": About("CUDA: 16-bit matrix products", "Against cuBLAS, on tensor cores."),
    "cuda-attention": About(
        "CUDA: attention", "Forward and backward, against PyTorch's fused kernels."
    ),
    "cuda-layers": About(
        "CUDA: ResNet-50's convolutions",
        "The forward pass and both gradients at batch 64, against cuDNN with TF32 off.",
    ),
    "cuda-sweep": About("CUDA: everyday ops", "On 4096×4096 tensors."),
    "cuda-models": About(
        "CUDA: ResNet-50 step", "Compiled, in float32, against eager PyTorch with TF32 off."
    ),
}

# Whole programs come first.
GROUPS = {
    "Training": _TRAINING,
    "Inference and other programs": _PROGRAMS,
    "Starting": _STARTING,
    "Single ops and fused functions": _OPS,
    "Against flowjit itself": _OWN,
    "On a GPU": _CUDA,
}
TABLES = {name: about for group in GROUPS.values() for name, about in group.items()}
