"""A TensorRT plan, loaded and bound to device memory."""

from pathlib import Path
from typing import Any

import numpy as np

from yolo_trt_ros.backends.gpu.device import Device
from yolo_trt_ros.backends.gpu.tensorrt_api import (
    collected_errors,
    is_rtx,
    load_tensorrt,
    tensorrt_release,
    trt_logger,
)
from yolo_trt_ros.core.engine import Engine, batch_sizes
from yolo_trt_ros.plugins.kernel_cache import kernel_path, load_kernels, save_kernels
from yolo_trt_ros.util.errors import GpuError, ModelError

_DTYPES = {"FLOAT": np.float32, "HALF": np.float16}


class LoadedPlan:
    """A plan with its input and outputs. It runs on the device's stream, and closes with the device.

    A captured graph is tied to its execution context's shapes, so each batch size has a context.
    """

    def __init__(self, device: Device, engine: Engine, cache: Path) -> None:
        trt = load_tensorrt()
        self._stream: int = device.stream.handle
        self._contexts: dict[int, Any] = {}
        self._aux_streams: list[Any] = []
        self._compiled: _CompiledKernels | None = None
        self._engine = self._runtime = None
        device.resources.callback(self._close)
        self._runtime = trt.Runtime(trt_logger())
        with collected_errors() as errors:
            loaded = self._engine = self._runtime.deserialize_cuda_engine(engine.plan)
        if loaded is None:
            raise ModelError(
                f"{tensorrt_release()} cannot load the engine on this {device.gpu.name} ({errors}). "
                "Build it again from its source model, on this host."
            )
        names = [loaded.get_tensor_name(index) for index in range(loaded.num_io_tensors)]
        input_name = next(name for name in names if loaded.get_tensor_mode(name) == trt.TensorIOMode.INPUT)
        profiles = _profiles_by_batch_size(loaded, input_name)
        self.batch_sizes = sorted(profiles)

        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self._compiled = (
            _CompiledKernels(trt, device, engine, loaded, strategy, cache) if is_rtx(trt) else None
        )
        scratch = device.zeros((loaded.device_memory_size_v2,), np.uint8)
        # TensorRT's own are blocking: while it captures them, other threads cannot use the default stream.
        self._aux_streams += (device.new_stream() for _ in range(loaded.num_aux_streams))
        for batch in self.batch_sizes:
            with collected_errors() as errors:
                context = loaded.create_execution_context(
                    self._compiled.config if self._compiled else strategy
                )
                shape = (batch, 3, engine.spec.recipe.height, engine.spec.recipe.width)
                if not (
                    context
                    and context.set_optimization_profile_async(profiles[batch], self._stream)
                    and context.set_input_shape(input_name, shape)
                ):
                    raise GpuError(
                        f"{tensorrt_release()} cannot start the engine at {shape} on this {device.gpu.name} "
                        f"({errors}). Check that this release supports the GPU, and that it has memory free."
                    )
            context.set_device_memory(scratch.address, loaded.device_memory_size_v2)
            if self._aux_streams:
                context.set_aux_streams([stream.handle for stream in self._aux_streams])
            self._contexts[batch] = context

        self.outputs = {name: device.zeros(_shape(context, name), _dtype(loaded, name)) for name in names}
        for context in self._contexts.values():
            for name, tensor in self.outputs.items():
                context.set_tensor_address(name, tensor.address)
        self.input = self.outputs.pop(input_name)

    def enqueue(self, batch: int) -> None:
        with collected_errors() as errors:
            if not self._contexts[batch].execute_async_v3(self._stream):
                raise GpuError(f"TensorRT could not run the engine ({errors}). Restart this process.")

    def save_compiled_kernels(self) -> None:
        """Keeps TensorRT-RTX's kernels for the next start. Call it once each batch size has run."""
        if self._compiled:
            self._compiled.save()

    def _close(self) -> None:
        # TensorRT's objects have no close, and must go in this order.
        self._contexts.clear()
        self._aux_streams.clear()
        self._compiled = None
        self._engine = None
        self._runtime = None


class _CompiledKernels:
    """Caches the kernels that TensorRT-RTX compiles for a plan, which takes seconds."""

    def __init__(
        self, trt: Any, device: Device, engine: Engine, loaded: Any, strategy: Any, cache: Path
    ) -> None:
        self._path = kernel_path(cache, engine.plan, f"{trt.__version__} {device.gpu}".encode())
        self.config = loaded.create_runtime_config()
        self.config.set_execution_context_allocation_strategy(strategy)
        # Otherwise a graph would capture the slow stand-ins that run until the real kernels are compiled.
        self.config.dynamic_shapes_kernel_specialization_strategy = (
            trt.DynamicShapesKernelSpecializationStrategy.EAGER
        )
        self._cache = self.config.create_runtime_cache()
        stored = load_kernels(self._path)
        self._is_stored = stored is not None and self._cache.deserialize(stored)
        self.config.set_runtime_cache(self._cache)

    def save(self) -> None:
        if not self._is_stored:
            save_kernels(self._path, bytes(self._cache.serialize()))


def _profiles_by_batch_size(engine: Any, input_name: str) -> dict[int, int]:
    if (fixed := engine.get_tensor_shape(input_name)[0]) > 0:
        return {fixed: 0}
    profiles: dict[int, int] = {}
    for profile in reversed(range(engine.num_optimization_profiles)):
        smallest, _, largest = (shape[0] for shape in engine.get_tensor_profile_shape(input_name, profile))
        profiles |= dict.fromkeys(batch_sizes(smallest, largest), profile)
    return profiles


def _shape(context: Any, name: str) -> tuple[int, ...]:
    shape = tuple(context.get_tensor_shape(name))
    if min(shape, default=0) < 0:
        raise ModelError(
            f"The size of the engine's output {name!r} depends on the picture. Export the model without NMS."
        )
    return shape


def _dtype(engine: Any, name: str) -> type:
    kind, layout = engine.get_tensor_dtype(name).name, engine.get_tensor_format(name, 0).name
    if kind not in _DTYPES or layout != "LINEAR":
        raise ModelError(
            f"The engine's tensor {name!r} is {kind} in {layout} layout, not linear FP32 or FP16. "
            "Give the source model instead of the engine."
        )
    return _DTYPES[kind]
