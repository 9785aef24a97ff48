"""One engine for each network. It takes every shape that the network does, so nothing needs a rebuild."""

from functools import partial
from pathlib import Path
from typing import Any

from ovmono3d_core.engines.backends import Engine
from ovmono3d_core.engines.gpu import Plans
from ovmono3d_core.engines.spec import NetworkSpec, Signature
from ovmono3d_core.engines.tensorrt.library import IS_RTX, LOGGER, describe, require, trt
from ovmono3d_core.engines.tensorrt.runner import LoadedEngine, Plan

__all__ = ["DEVICE", "build", "describe", "load"]
DEVICE = "cuda"


def build(graphs: Path, folder: Path, precision: str) -> None:
    (folder / "network.engine").write_bytes(serialized_engine(graphs, precision))


def load(spec: NetworkSpec, folder: Path, precision: str, threads: int) -> Engine:
    return Plans(partial(Plan, LoadedEngine(folder / "network.engine")))


def serialized_engine(graphs: Path, precision: str, rtx_target: str = "CURRENT") -> Any:
    """TensorRT for RTX needs no GPU if a target such as "SM86" is named."""
    from ovmono3d_core.engines.tensorrt.graph import network_graph  # only building needs onnx

    builder, signature = trt.Builder(LOGGER), Signature.read(graphs)
    # The graph's types are the precision. TensorRT 11 has no other way, and 10 would otherwise overrule them.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, LOGGER)
    require(parser.parse(network_graph(graphs, precision).SerializeToString()), "read the graph")

    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    for name in signature.inputs(gpu=True):
        shapes, batches = signature.shapes[name], signature.batches
        limits = (shapes[0], batches[0]), (shapes[1], batches[0]), (shapes[-1], batches[-1])
        if name not in signature.shared or shapes[0] != shapes[-1]:
            profile.set_shape(name, *(signature.with_rows(name, *limit) for limit in limits))
    config.add_optimization_profile(profile)
    config.clear_flag(trt.BuilderFlag.TF32)
    if IS_RTX:
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(trt.ComputeCapability, rtx_target), 0)
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or its CUDA graphs may not record
    return require(builder.build_serialized_network(network, config), "build the engine")
