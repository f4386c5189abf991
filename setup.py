from glob import glob

from setuptools import find_packages, setup

NAME = "yolo_trt_ros"
EVALUATE = ["rosbags>=0.11", "faster-coco-eval>=1.6", "jinja2>=3"]
CLUSTER = ["distributed>=2024.1"]
TRACKING = ["scipy>=1.11"]

setup(
    name=NAME,
    version="0.1.0",
    description="A fast TensorRT object detector for ROS 2",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={"": ["*.cu", "*.cuh", "*.txt", "*.html", "py.typed"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.py")),
        (f"share/{NAME}/config", glob("config/*")),
    ],
    # No OpenCV here: a wheel of it would hide the one that ROS was built against.
    install_requires=[
        "filelock>=3.12",
        "huggingface_hub>=0.24",
        "numpy>=1.26",
        "onnx>=1.17",
        "onnxruntime>=1.20",
        "pillow>=10.1",
        "pyyaml>=5.4",
        "rich>=13",
        "safetensors>=0.4",
        "simplejpeg>=1.8",
        "tflite>=2.18",
    ],
    extras_require={
        "cuda12": ["pycuda>=2024.1", "cuda-bindings>=12.8,<13", "cuda-pathfinder"],
        "cuda13": ["pycuda>=2025.1.2", "cuda-bindings>=13,<14", "cuda-pathfinder"],
        "evaluate": EVALUATE,
        "cluster": EVALUATE + CLUSTER,
        "tracking": TRACKING,
        # Only where the system has no OpenCV. The tests need the Darknet and Caffe readers that 5 lacks.
        "video": ["opencv-python-headless>=4.10,<5"],
        "rtx": ["tensorrt-rtx==1.7.*"],
        "test": [
            *EVALUATE,
            *CLUSTER,
            *TRACKING,
            "ai-edge-litert",
            "hypothesis",
            "mypy",
            "psutil",
            "pycocotools",
            "pytest",
            "pytest-timeout",
            "ruff",
            "scikit-image",
            "types-PyYAML",
        ],
    },
    entry_points={
        "console_scripts": [
            "yolo-trt = yolo_trt_ros.cli:main",
            "detector_node = yolo_trt_ros.ros.detector_node:main",
            "engine_builder_node = yolo_trt_ros.ros.engine_builder_node:main",
            "replay_node = yolo_trt_ros.ros.replay_node:main",
        ]
    },
)
