"""Turns an ONNX graph, whose precision is already written into it, into a TensorRT plan."""

import logging
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import onnx

from yolo_trt_ros.backends.gpu.tensorrt_api import (
    collected_errors,
    is_rtx,
    load_tensorrt,
    tensorrt_release,
    trt_logger,
)
from yolo_trt_ros.core.engine import batch_sizes
from yolo_trt_ros.engines.store.origin import TURING
from yolo_trt_ros.graph.widening import widen_narrow_convolutions
from yolo_trt_ros.util.errors import GpuError, ModelError
from yolo_trt_ros.util.files import atomic_write
from yolo_trt_ros.util.progress import Progress, ignore_progress

logger = logging.getLogger(__name__)

STAGE = "Building the engine"
# The second counts TensorRT's own kernel library, about 1 GiB, so less would leave no room for any layer.
_LEAST_WORKSPACE, _LEAST_BUILDER_MEMORY = 256 << 20, 2 << 30
# Boxes and scores, at three levels.
_BOX_HEAD_OUTPUTS = 6
_HOPPER = (9, 0)
_CPU_QUANTISATION = frozenset(
    {"ConvInteger", "MatMulInteger", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"}
)


def build_plan(
    graph: onnx.ModelProto,
    max_batch: int = 1,
    progress: Progress = ignore_progress,
    timing_cache: Path | None = None,
    compute_capability: tuple[int, int] | None = None,
    shared_memory: int | None = None,
) -> bytes:
    """Builds strongly typed, on the current CUDA device. TensorRT-RTX needs none.

    `shared_memory` is the bytes that are available, where the GPU shares them with the system.
    """
    trt = load_tensorrt()
    progress(STAGE, None)
    if is_rtx(trt) and compute_capability == _HOPPER and _is_half(graph):
        # Up to 32 channels get Ampere's kernels there, which on a small map take twice as long as its own.
        graph = widen_narrow_convolutions(graph, narrow=32, wide=64, most_pixels=128 * 128)
    with collected_errors() as errors:
        try:
            builder = trt.Builder(trt_logger())
        except TypeError:  # How the bindings report a null builder.
            raise GpuError(f"{tensorrt_release()} cannot start: {errors}. Check the driver.") from None
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    # The parser owns the weights, so it must outlive the build.
    parser = trt.OnnxParser(network, trt_logger())
    with collected_errors():
        if not parser.parse(graph.SerializeToString()):
            raise _refusal(parser)

    config = builder.create_builder_config()
    _set_batch(builder, config, network.get_input(0), max_batch, is_rtx(trt))
    if shared_memory is not None:
        limit_memory(config, shared_memory)
    # Enough to run a head's branches side by side; more cost more in synchronisation than they gain.
    config.max_aux_streams = 2 if network.num_outputs <= _BOX_HEAD_OUTPUTS else 4
    if network.get_input(0).dtype == trt.float32:
        # TF32 rounds as coarsely as FP16, which whoever asks for FP32 means to avoid.
        config.clear_flag(trt.BuilderFlag.TF32)
    monitor = config.progress_monitor = _monitor(trt, progress)
    if is_rtx(trt) and compute_capability == TURING:
        # A default plan is for Ampere and later.
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.SM75, 0)
    # TensorRT-RTX times nothing while it builds, and would ask for a GPU if it were given a cache.
    timings = _attach_timings(config, timing_cache) if timing_cache and not is_rtx(trt) else None

    with collected_errors() as errors:
        plan = builder.build_serialized_network(network, config)
    if monitor.interruption:
        raise monitor.interruption
    if plan is None:
        memory = (
            f"Only {shared_memory / 2**30:.1f} GiB were free: close other programs. " if shared_memory else ""
        )
        raise ModelError(
            f"{tensorrt_release()} cannot build the model: {errors} {memory}"
            "Try another precision, a smaller input size or max_batch, or another TensorRT release."
        )
    if timing_cache and timings is not None:
        with suppress(OSError), atomic_write(timing_cache) as file:
            file.write(timings.serialize())
    return bytes(plan)


def limit_memory(config: Any, available: int) -> None:
    """Keeps the builder within the available bytes. By default it goes by all that the board has."""
    pools = load_tensorrt().MemoryPoolType
    limits = {
        pools.WORKSPACE: max(available // 2, _LEAST_WORKSPACE),
        # TensorRT takes only a power of two here.
        pools.TACTIC_DRAM: 1 << max(available, _LEAST_BUILDER_MEMORY).bit_length() - 1,
    }
    for pool, limit in limits.items():
        if limit < config.get_memory_pool_limit(pool):
            config.set_memory_pool_limit(pool, limit)


def _is_half(graph: onnx.ModelProto) -> bool:
    return bool(graph.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16)


def _refusal(parser: Any) -> ModelError:
    errors = [parser.get_error(index) for index in range(parser.num_errors)]
    operators = Counter(error.node_operator() for error in errors if error.node_operator())
    found = ", ".join(f"{count} {name}" for name, count in operators.items())
    if _CPU_QUANTISATION.intersection(operators):
        return ModelError(
            f"TensorRT cannot take this model: it was quantised for CPUs ({found} nodes). Give the float "
            "export, with precision int8 if you want it quantised, or run this one with backend cpu."
        )
    cause = errors[0].desc().strip()[:300] if errors else "no reason given"
    return ModelError(
        f"{tensorrt_release()} cannot take this model (nodes refused: {found or 'none'}; {cause}). "
        "Export it again with standard ONNX operators and without NMS, or run it with backend cpu."
    )


def _set_batch(builder: Any, config: Any, image: Any, max_batch: int, each_size_apart: bool) -> None:
    batch, *shape = image.shape
    if batch > 0:
        if batch != max_batch:
            logger.warning(
                "The model's batch is fixed at %d, so the engine's is too, not %d.", batch, max_batch
            )
    elif max_batch == 1:
        image.shape = (1, *shape)
    else:
        # TensorRT-RTX runs a range of sizes up to twice as slowly as a fixed one, and builds in no time.
        sizes = batch_sizes(1, max_batch)
        for least, most in zip(sizes, sizes, strict=True) if each_size_apart else [(1, max_batch)]:
            profile = builder.create_optimization_profile()
            profile.set_shape(image.name, (least, *shape), (most, *shape), (most, *shape))
            config.add_optimization_profile(profile)


def _attach_timings(config: Any, path: Path) -> Any:
    """Attaches the timing cache of earlier builds, or an empty one if that is missing or damaged."""
    with suppress(OSError), collected_errors():
        timings = config.create_timing_cache(path.read_bytes())
        if timings is not None and config.set_timing_cache(timings, False):
            return timings
    timings = config.create_timing_cache(b"")
    config.set_timing_cache(timings, False)
    return timings


def _monitor(trt: ModuleType, progress: Progress) -> Any:
    base: Any = trt.IProgressMonitor

    class Monitor(base):
        """Folds TensorRT's nested phases into one share that never falls."""

        def __init__(self) -> None:
            super().__init__()
            self.interruption: BaseException | None = None
            self._phases: dict[str, list[int]] = {}
            self._done = 0.0

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            self._phases[phase] = [0, max(steps, 1)]

        def phase_finish(self, phase: str) -> None:
            self._phases.pop(phase, None)

        def step_complete(self, phase: str, step: int) -> bool:
            self._phases.get(phase, [0])[0] = step + 1
            done = 0.0
            for finished, steps in reversed(list(self._phases.values())):
                done = min((finished + done) / steps, 1.0)
            self._done = max(self._done, done)
            try:
                progress(STAGE, self._done)
            except BaseException as error:  # It cannot pass through TensorRT.
                self.interruption = error
            return self.interruption is None

    return Monitor()
