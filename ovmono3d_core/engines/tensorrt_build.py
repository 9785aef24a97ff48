"""Turns exported graphs into checked TensorRT engines. Runs in a child process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnx import ModelProto

from ovmono3d_core.engines import tensorrt_network
from ovmono3d_core.engines.gpu_cache import REHEARSALS, refuse_if_wrong
from ovmono3d_core.engines.graphs import Layout, copy_companions
from ovmono3d_core.engines.network import Examples
from ovmono3d_core.engines.refusal import refuse
from ovmono3d_core.engines.tensorrt_backend import TensorRtBackend, embedding_size
from ovmono3d_core.engines.tensorrt_graphs import engine_graph, network_graph
from ovmono3d_core.engines.tensorrt_library import IS_RTX, LOGGER, require, trt
from ovmono3d_core.engines.tensorrt_plan import ENGINES, Profile, network_profile, profiles
from ovmono3d_core.errors import EngineError


def build(graphs_folder: str, engine_folder: str, precision: str) -> None:
    graphs, folder = Path(graphs_folder), Path(engine_folder)
    copy_companions(graphs, folder)
    shapes = profiles(Layout.read(graphs), embedding_size(graphs))
    with refusing_on_failure(folder):
        for name in ENGINES:
            engine = build_engine(engine_graph(name, graphs, precision), shapes[name])
            (folder / f"{name}.engine").write_bytes(engine)
        refuse_if_wrong(TensorRtBackend(folder, precision))


def build_network(graph_folder: str, engine_folder: str, precision: str) -> None:
    examples, folder = Examples.read(Path(graph_folder)), Path(engine_folder)
    examples.write(folder)
    with refusing_on_failure(folder):
        engine = build_engine(network_graph(Path(graph_folder), precision), network_profile(examples))
        (folder / "network.engine").write_bytes(engine)
        refuse(folder, examples.disagreement(tensorrt_network.load(folder), REHEARSALS))


@contextmanager
def refusing_on_failure(folder: Path) -> Iterator[None]:
    """What TensorRT cannot do now it cannot do at the next start either, unless it only lacked memory."""
    try:
        yield
    except EngineError as error:
        if "memory" in str(error).lower():
            raise
        refuse(folder, str(error))


def build_engine(graph: ModelProto, shapes: Profile, rtx_target: str = "CURRENT") -> Any:
    """The serialized engine. TensorRT for RTX needs no GPU if a target such as "SM86" is named."""
    builder = trt.Builder(LOGGER)
    # The graph's types are the precision. TensorRT 11 has no other way, and 10 would otherwise overrule them.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, LOGGER)
    require(parser.parse(graph.SerializeToString()), "read the graph")

    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    for tensor, range_of_shapes in shapes.items():
        profile.set_shape(tensor, *range_of_shapes)
    config.add_optimization_profile(profile)
    config.clear_flag(trt.BuilderFlag.TF32)
    if IS_RTX:
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(trt.ComputeCapability, rtx_target), 0)
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or its CUDA graphs may not record
    return require(builder.build_serialized_network(network, config), "build the engine")
