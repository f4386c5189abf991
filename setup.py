from glob import glob

from setuptools import find_packages, setup

NAME = "yolo_trt_ros"
TRACKING = ["scipy>=1.11"]
EVALUATE = [
    *TRACKING,
    "apsw",  # rosbags reads SQLite with it, and lets its errors through.
    "backports.zstd>=1; python_version < '3.14'",
    "defusedxml>=0.7",
    "faster-coco-eval>=1.6",
    "jinja2>=3",
    "lz4>=4",
    "rosbags>=0.11.11,<0.12",  # We put limits in its decompressors, and a level in its compressor.
    "shapely>=2.1",
]
CLUSTER = ["distributed>=2024.1"]
VIDEO = ["av>=17.1"]

setup(
    name=NAME,
    version="0.1.0",
    description="A fast TensorRT object detector for ROS 2",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={"": ["*.cu", "*.cuh", "*.txt", "*.txtpb", "*.html", "py.typed"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.py")),
        (f"share/{NAME}/config", glob("config/*")),
    ],
    # No OpenCV here: a wheel of it would hide the one that ROS was built against.
    install_requires=[
        "filelock>=3.12",
        "flatbuffers>=23.5",
        "huggingface_hub>=0.24",
        "numpy>=1.26",
        "onnx>=1.17",
        "onnxruntime>=1.22",
        "pillow>=10.1",
        "protobuf>=4.25",
        "pyyaml>=6",
        "rich>=13",
        "safetensors>=0.4",
        "simplejpeg>=1.8",
        "tflite>=2.18",
    ],
    extras_require={
        "cuda12": ["pycuda>=2024.1", "cuda-bindings>=12.8,<13", "cuda-pathfinder>=1.1,<2"],
        "cuda13": ["pycuda>=2025.1.2", "cuda-bindings>=13,<14", "cuda-pathfinder>=1.1,<2"],
        "evaluate": EVALUATE,
        "cluster": EVALUATE + CLUSTER,
        "tracking": TRACKING,
        "video": VIDEO,
        # For the tests, where the system has no OpenCV. They need the Darknet and Caffe readers that 5 lacks.
        "opencv": ["opencv-python-headless>=4.10,<5"],
        # Only where apt's python3-gi does not fit the interpreter. Later ones need a newer GLib than 22.04's.
        "gstreamer": ["PyGObject>=3.42,<3.51"],
        "rtx": ["tensorrt-rtx==1.7.*"],
        # The bounds pass over the old copies that ROS brings from apt.
        "test": [
            *EVALUATE,
            *CLUSTER,
            *VIDEO,
            "ai-edge-litert",
            "foxglove-schemas-flatbuffer",
            "foxglove-schemas-protobuf",
            "hypothesis>=6.100",
            "import-linter>=2.6",
            "markdown-it-py>=2.2",
            "mcap>=1.2",
            "mypy>=2",
            "packaging>=24.2",
            "psutil",
            "pycocotools",
            "pytest>=8",
            "pytest-timeout>=2.3",
            "ruff==0.17.*",
            "scikit-image>=0.22",
            "setuptools>=70.1,<80",
            "tifffile",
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
