"""The largest image that is read, and OpenCV's threads. Import this before OpenCV, which reads both as it loads."""

import os

MAX_PIXELS = 2**28  # 16,384 × 16,384
MAX_IMAGE_BYTES = 2**30

os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(MAX_PIXELS))
# Its workers would wait for the cores on which ONNX Runtime's spin, which delays one image in ten by milliseconds.
os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
