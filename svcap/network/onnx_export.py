"""Writing a model's ONNX form: one graph, in which each of its networks has its own inputs and outputs."""

import json
import logging
import warnings
from contextlib import ExitStack
from pathlib import Path

import onnxscript  # noqa: F401  (torch's exporter needs it)
import torch
from torch import Tensor, nn

from svcap.files import sha256
from svcap.network.models import Model, blank_inputs
from svcap.network.weights import load_weights, read_tensors


class _SideBySide(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: list[list[Tensor]]) -> list[Tensor]:
        ports = self.model.architecture.ports
        results = [self.model(network, *given) for network, given in zip(ports, inputs, strict=True)]
        return [result[name] for port, result in zip(ports.values(), results, strict=True) for name in port.outputs]


def to_onnx(weights: Path, comment: str = "") -> bytes:
    """Heights and widths are free. The file carries the weights' header, and their hash as `source`."""
    model = load_weights(weights)
    ports, free = model.architecture.ports, {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    examples = [list(blank_inputs(model.architecture, network, 37, 53).values()) for network in ports]
    with warnings.catch_warnings(action="ignore"), ExitStack() as restore:
        logger = logging.getLogger("torch.onnx")
        restore.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        program = torch.onnx.export(
            _SideBySide(model).eval(),
            (examples,),
            input_names=[name for port in ports.values() for name in port.inputs],
            output_names=[name for port in ports.values() for name in port.outputs],
            dynamic_shapes=([[free if blank.shape[2] > 1 else None for blank in blanks] for blanks in examples],),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for part in (proto.graph, *proto.graph.node):  # stack traces, with this machine's paths
        del part.metadata_props[:]
    header = read_tensors(weights)[1] | {"source": sha256(weights.read_bytes())}
    proto.doc_string = comment
    proto.metadata_props.add(key="svcap", value=json.dumps(header))
    return proto.SerializeToString()
