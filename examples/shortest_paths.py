"""All shortest paths in a road network, from a min-plus product that we define ourselves."""

import numpy as np

import flowjit as flow
import flowjit.language as fl


@flow.op
def min_plus(a, b):
    return lambda i, j: fl.min(lambda k: a[i, k] + b[k, j])


def shortest_paths(lengths: flow.Tensor) -> flow.Tensor:
    """Each product doubles the number of roads that a path may take."""
    for _ in range((len(lengths) - 1).bit_length()):
        lengths = min_plus(lengths, lengths)
    return lengths


def road_network(towns: int, reach: float) -> flow.Tensor:
    """Straight roads between random towns that are near each other."""
    places = flow.tensor(np.random.default_rng(0).random((towns, 2)), dtype=flow.float32)
    distances = (places[:, None] - places).square().sum(2).sqrt()
    return distances.masked_fill(distances > reach, float("inf"))


if __name__ == "__main__":
    roads = road_network(towns=600, reach=0.1)
    with flow.profile() as profile:
        paths = shortest_paths(roads)
    print(f"The longest of the shortest paths is {paths.amax().item():.4f}.\n\n{profile}")
