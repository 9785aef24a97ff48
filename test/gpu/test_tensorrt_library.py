"""All that NVIDIA's own libraries can tell with no GPU."""

import ast
import inspect
import re

import numpy as np
import pytest

from ovmono3d_core.engines import backends, gpu
from ovmono3d_core.engines.gpu import has_gpu
from ovmono3d_core.engines.graphs import Layout
from ovmono3d_core.engines.refusal import RefusedError, obtain_engine
from ovmono3d_core.engines.tensorrt_graphs import engine_graph
from ovmono3d_core.engines.tensorrt_plan import ENGINES, profiles
from ovmono3d_core.errors import EngineError

without_gpu = pytest.mark.skipif(has_gpu(), reason="the tests marked gpu make these calls for real")


@pytest.mark.parametrize(("name", "precision"), [*((name, "fp16") for name in ENGINES), ("find", "fp32")])
def test_nvidia_builds_each_graph_for_sm86(name, precision, tensorrt, graphs):
    if not tensorrt.IS_RTX:
        pytest.skip("only TensorRT for RTX builds for a named GPU")
    from ovmono3d_core.engines.tensorrt_build import build_engine

    shapes = profiles(Layout.read(graphs), 512)[name]
    size = build_engine(engine_graph(name, graphs, precision), shapes, "SM86").nbytes
    assert not tensorrt.LOGGER.errors
    if name == "find":
        share = size / (graphs / "image.onnx").stat().st_size
        assert share == pytest.approx(0.5 if precision == "fp16" else 1, abs=0.1)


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
    from ovmono3d_core.engines import tensorrt_runner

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
        for name, call in members(tensorrt_runner, owner):
            member = getattr(real, name)
            if call and owner != "trt":  # pybind11 gives signatures only in docstrings
                signatures = [line for line in member.__doc__.splitlines() if f"{name}(self" in line]
                assert len(call.args) in {len(re.findall(r", \w+: ", line)) for line in signatures}, name


@without_gpu
def test_cuda_takes_the_arguments_of_each_call(tensorrt, monkeypatch):
    """The real bindings convert the arguments first, and only then find that there is no driver."""
    from cuda.bindings import driver

    from ovmono3d_core.engines import cuda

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
        stream, device, host = cuda.Stream(), cuda.DeviceMemory(16), cuda.pinned_bytes(16)
        cuda.Graph(stream, lambda: stream.upload(host, device)).launch()
        stream.download(device, host)
        stream.wait()
    assert host.ctypes.data == memory.ctypes.data and host.flags.writeable
    assert made | {"cuCtxPopCurrent"} == {
        name for name, _ in members(cuda, "driver") if name.startswith("cu")
    }


def test_a_failed_build_keeps_tensorrts_reason_and_is_not_repeated(tensorrt, tmp_path):
    from ovmono3d_core.engines.tensorrt_build import refusing_on_failure
    from ovmono3d_core.engines.tensorrt_runner import _Engine

    builds = []

    def build(folder):
        builds.append(folder)
        (folder / "find.engine").write_bytes(b"not an engine")
        with refusing_on_failure(folder):
            _Engine(tensorrt.trt.Runtime(tensorrt.LOGGER), folder / "find.engine")

    for _ in range(2):
        with pytest.raises(RefusedError, match=r"could not load find\.engine: .*Error Code"):
            obtain_engine(tmp_path / "entry", build)
    assert len(builds) == 1

    with pytest.raises(EngineError), refusing_on_failure(tmp_path):  # a busy GPU may be free next time
        raise EngineError("cuMemAlloc failed: CUDA_ERROR_OUT_OF_MEMORY")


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
