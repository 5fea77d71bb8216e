"""`mma.sync` and `ldmatrix`, whose matrices are spread over the threads of a warp.

A layout gives the row and the column of each element of each thread's fragment.
"""

import numpy as np

from tests.cuda.emulator.arithmetic import TYPES, U32

WARP = 32
_GROUP, _MEMBER = np.divmod(np.arange(WARP)[:, None], 4)


def a_layout(per_word):
    word, part = np.divmod(np.arange(4 * per_word), per_word)
    return _GROUP + 8 * (word % 2), (_MEMBER + 4 * (word // 2)) * per_word + part


def b_layout(per_word):
    word, part = np.divmod(np.arange(2 * per_word), per_word)
    return (_MEMBER + 4 * word) * per_word + part, _GROUP + 0 * word


def c_layout():
    lower, part = np.divmod(np.arange(4), 2)
    return _GROUP + 8 * lower, 2 * _MEMBER + part


def _matrices(frame, registers, kind, layout):
    words = np.stack([frame.each(x, U32) for x in registers], 1)
    if kind == "tf32" and (words & 0x1FFF).any():
        raise NotImplementedError("what a GPU does with the low bits of TF32 is not specified")
    elements = words.view(TYPES["f32" if kind == "tf32" else kind]).astype(np.float64)
    matrices = np.empty((len(words) // WARP, *(x.max() + 1 for x in layout)))
    matrices[:, *layout] = elements.reshape(len(matrices), WARP, -1)
    return matrices


def mma(instruction):
    """A GPU's order of additions and their rounding are not specified. This rounds once."""
    targets, a, b, c = instruction.operands
    kind = instruction.modifiers[-2]
    per_word = 1 if kind == "tf32" else 2
    if instruction.modifiers[2:] != f"m16n8k{8 * per_word} row col f32 {kind} {kind} f32".split():
        raise KeyError(kind)

    def multiply(frame):
        left = _matrices(frame, a, kind, a_layout(per_word))
        right = _matrices(frame, b, kind, b_layout(per_word))
        tiles = left @ right + _matrices(frame, c, "f32", c_layout())
        frame.launch.counts["tensor multiply-adds"] += left.size * 8
        fragments = tiles[:, *c_layout()].reshape(-1, 4).astype(np.float32)
        for target, values in zip(targets, fragments.T, strict=True):
            frame.write(target, values)

    return multiply


def load_matrices(instruction):
    targets, address = instruction.operands
    if "x4" not in instruction.modifiers:
        raise KeyError(instruction.name)

    def load(frame):
        matrices = frame.load(address, TYPES["u16"], 8).reshape(-1, 4, 8, 8)
        matrices = matrices.swapaxes(2, 3) if "trans" in instruction.modifiers else matrices
        for k, target in enumerate(targets):
            frame.write(target, np.ascontiguousarray(matrices[:, k]).view(U32).ravel())

    return load
