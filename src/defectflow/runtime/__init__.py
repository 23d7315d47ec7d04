"""Image in, verdict out: all that a factory PC needs.

A copy of this package goes into every model folder as `defectflow_runtime`. So it imports only NumPy,
OpenCV, simplejpeg and ONNX Runtime, and its own modules by relative name. It has no subpackages.
"""

from . import limits as limits
from .card import Card, ModelError
from .detections import Detections
from .images import ImageError
from .inspector import Inspector
from .verdict import Inspection

__all__ = ["Card", "Detections", "ImageError", "Inspection", "Inspector", "ModelError"]
