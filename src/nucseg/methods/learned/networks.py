"""The networks that find nuclei: the shipped ones, or those that a model has adapted."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nucseg.core.errors import NucsegError
from nucseg.core.model import ModelData
from nucseg.methods.learned.ensemble import MirroredNetwork
from nucseg.methods.learned.network import Network, load_network


class Networks(NamedTuple):
    proposal: Network
    merge: Network
    score: Network
    polar: Network

    def mirror(self) -> Networks:
        """Return these networks with the proposals averaged over mirror images."""
        return self._replace(proposal=MirroredNetwork(self.proposal.layers))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that `Network.from_arrays` reads."""
        arrays = {}
        for name, network in self._asdict().items():
            arrays[f"{name}_layers"] = np.array([(layer.stride, layer.skip) for layer in network.layers], np.int32)
            for index, layer in enumerate(network.layers):
                arrays[f"{name}_weights_{index}"] = layer.weights.astype(np.float32)
                arrays[f"{name}_biases_{index}"] = layer.biases.astype(np.float32)
        return arrays


@lru_cache(maxsize=4)
def load_networks(model: ModelData | None = None) -> Networks:
    if model is None:
        return Networks(*map(load_network, Networks._fields))
    if model.adaptation is None:
        return load_networks(None)
    networks = Networks(*(Network.from_arrays(model.networks, name) for name in Networks._fields))
    for name, network, shipped in zip(Networks._fields, networks, load_networks(None), strict=True):
        count, expected = (one.layers[0].weights.shape[2] for one in (network, shipped))
        if count != expected:
            raise NucsegError(f"the model is damaged: its {name} network has {count} inputs, not {expected}")
    return networks.mirror() if model.adaptation.is_mirrored else networks
