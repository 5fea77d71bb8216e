"""Distances between vectors, as modules."""

from flowjit.nn import functional as F
from flowjit.nn.modules.function_module import FunctionModule

__all__ = ["CosineSimilarity", "PairwiseDistance"]


# fmt: off
class CosineSimilarity(FunctionModule, of=F.cosine_similarity, inputs=2, shown=""): ...
class PairwiseDistance(FunctionModule, of=F.pairwise_distance, inputs=2, shown=""): ...
# fmt: on
