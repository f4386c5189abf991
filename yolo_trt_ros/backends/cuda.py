"""The one module that calls CUDA."""

from pathlib import Path

# A desktop driver, a Jetson, and WSL.
_GPU_SIGNS = ("/dev/nvidiactl", "/dev/nvgpu", "/dev/nvhost-gpu", "/usr/lib/wsl/lib/libcuda.so.1")


def has_nvidia_gpu() -> bool:
    """Whether this host has an NVIDIA GPU, whatever the state of its Python packages."""
    return any(Path(sign).exists() for sign in _GPU_SIGNS)
