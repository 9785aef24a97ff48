"""All that NVIDIA's own libraries can tell with no GPU."""

import ast
import inspect
import re

import numpy as np
import pytest

from ovmono3d_core.engines import backends, gpu
from ovmono3d_core.engines.gpu import BackendError, has_gpu
from ovmono3d_core.engines.spec import Signature
from ovmono3d_core.engines.tensorrt.graph import network_graph

without_gpu = pytest.mark.skipif(has_gpu(), reason="the tests marked gpu make these calls for real")


@pytest.mark.parametrize(
    ("name", "precision"), [("image", "fp16"), ("text", "fp16"), ("lift", "fp16"), ("image", "fp32")]
)
def test_nvidia_builds_each_graph_for_sm86(name, precision, tensorrt, graphs, caplog):
    if not tensorrt.IS_RTX:
        pytest.skip("only TensorRT for RTX builds for a named GPU")
    from ovmono3d_core.engines.tensorrt.backend import serialized_engine

    size = serialized_engine(graphs[name], precision, "SM86").nbytes
    assert "Error Code" not in caplog.text
    if name == "image":
        share = size / (graphs[name] / "image.onnx").stat().st_size
        assert share == pytest.approx(0.5 if precision == "fp16" else 1, abs=0.1)


def test_the_lifters_outputs_follow_its_batch_and_are_fp32(tensorrt, graphs):
    """The tracer declares the batch of its example."""
    trt, signature = tensorrt.trt, Signature.read(graphs["lift"])
    builder = trt.Builder(tensorrt.LOGGER)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, tensorrt.LOGGER)
    assert parser.parse(network_graph(graphs["lift"], "fp16").SerializeToString())
    outputs = [network.get_output(index) for index in range(network.num_outputs)]
    stages = signature.stages_on(gpu=False)  # the crops stay on the GPU
    assert [output.name for output in outputs] == [name for stage in stages for name in stage.outputs]
    assert {(output.shape[0], output.dtype) for output in outputs} == {(-1, trt.float32)}


def members(module, owner):
    """The uses of `owner.something` in a module, each with its call if it is called."""
    nodes = list(ast.walk(ast.parse(inspect.getsource(module))))
    calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    uses = [node for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == owner]
    assert uses, owner
    return [(use.attr, calls.get(use)) for use in uses]


def test_the_runner_calls_what_the_bindings_have(tensorrt):
    if not tensorrt.IS_RTX:
        pytest.skip("the runner also names what only TensorRT for RTX has")
    from ovmono3d_core.engines.tensorrt import runner

    trt = tensorrt.trt
    owners = {
        "trt": trt,
        "trt.ExecutionContextAllocationStrategy": trt.ExecutionContextAllocationStrategy,
        "trt.CudaGraphStrategy": trt.CudaGraphStrategy,
        "runtime": trt.Runtime,
        "self._engine": trt.ICudaEngine,
        "config": trt.IRuntimeConfig,
        "context": trt.IExecutionContext,
    }
    for owner, real in owners.items():
        for name, call in members(runner, owner):
            member = getattr(real, name)
            if call and owner != "trt":  # pybind11 gives signatures only in docstrings
                signatures = [line for line in member.__doc__.splitlines() if f"{name}(self" in line]
                assert len(call.args) in {len(re.findall(r", \w+: ", line)) for line in signatures}, name


@without_gpu
def test_cuda_takes_the_arguments_of_each_call(tensorrt, monkeypatch):
    """The real bindings convert the arguments first, and only then find that there is no driver."""
    from cuda.bindings import driver

    from ovmono3d_core.engines.tensorrt import cuda

    memory = np.zeros(16, np.uint8)
    handles = {
        "cuDeviceGet": driver.CUdevice(0),
        "cuDevicePrimaryCtxRetain": driver.CUcontext(1),
        "cuMemAlloc": driver.CUdeviceptr(256),
        "cuMemAllocHost": memory.ctypes.data,
        "cuStreamCreate": driver.CUstream(1),
        "cuStreamEndCapture": driver.CUgraph(1),
        "cuGraphInstantiate": driver.CUgraphExec(1),
    }
    made = set()

    def up_to_the_driver(function, *arguments):
        with pytest.raises(RuntimeError, match=r"driver|libcuda"):
            function(*arguments)
        made.add(function.__name__)
        return handles.get(function.__name__)

    monkeypatch.setattr(cuda, "_call", up_to_the_driver)
    monkeypatch.setattr(cuda, "_free_with", lambda _, *call: up_to_the_driver(*call))
    monkeypatch.setattr(cuda, "_primary_context", cuda._primary_context.__wrapped__)
    with pytest.raises(RuntimeError, match=r"driver|libcuda"), cuda.on_gpu():  # raised by cuCtxPopCurrent
        stream, buffer = cuda.Stream(), cuda.Buffer((2, 2), np.dtype(np.float32))
        cuda.Graph(stream, lambda: stream.upload(buffer)).launch()
        stream.download(buffer)
        stream.wait()
    assert buffer.host.ctypes.data == memory.ctypes.data and buffer.host.flags.writeable
    assert made | {"cuCtxPopCurrent"} == {
        name for name, _ in members(cuda, "driver") if name.startswith("cu")
    }


def test_a_failure_gives_tensorrts_reason_and_no_older_one(tensorrt):
    runtime = tensorrt.trt.Runtime(tensorrt.LOGGER)
    tensorrt.LOGGER.log(tensorrt.LOGGER.ERROR, "LayerNorm overflows")
    tensorrt.require(True, "build")
    with pytest.raises(BackendError, match=r"could not load: .*Error Code") as raised:
        tensorrt.require(runtime.deserialize_cuda_engine(b"not an engine"), "load")
    assert "LayerNorm" not in str(raised.value)


@pytest.mark.parametrize(("capability", "verdict"), [(86, "usable"), (90, "not usable")])
def test_tensorrt_for_rtx_is_usable_only_on_the_gpus_that_it_lists(
    capability, verdict, tensorrt, monkeypatch
):
    if not tensorrt.IS_RTX:
        pytest.skip("TensorRT itself has no such list")
    from cuda.bindings.driver import CUdevice_attribute

    assert gpu._CAPABILITY_MAJOR == CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    assert gpu._CAPABILITY_MINOR == CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
    monkeypatch.setattr(gpu, "describe_gpu", lambda: "a GPU")
    monkeypatch.setattr(gpu, "compute_capability", lambda: capability)
    line = backends.survey()[0]
    assert line.startswith(f"tensorrt: {verdict}") and ("a GPU has 9.0" in line) == (capability == 90)
