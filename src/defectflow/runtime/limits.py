"""The largest image that is read. Import this before OpenCV, which takes its own limit as it loads."""

import os

MAX_PIXELS = 2**28  # 16,384 × 16,384
MAX_IMAGE_BYTES = 2**30

os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(MAX_PIXELS))
