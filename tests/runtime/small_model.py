"""A model folder that needs no training. Its network finds one dent, and scores it by the image's brightest value."""

import hashlib

import cv2
import numpy as np
import onnx.parser

from defectflow.export.folder import write_model
from defectflow.runtime import Card

BRIGHT = cv2.imencode(".png", np.full((32, 32), 250, np.uint8))[1].tobytes()
DARK = cv2.imencode(".png", np.full((32, 32), 100, np.uint8))[1].tobytes()
NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
brightest (uint8[1, H, W, 3] images) => (float[1, 1, 4] boxes, float[1, 1, 1] scores) {
    boxes = Constant<value = float[1, 1, 4] {0, 0, 8, 8}>()
    white = Constant<value = float[1, 1, 1] {255}>()
    levels = Cast<to = 1>(images)
    highest = ReduceMax<keepdims = 0>(levels)
    scores = Div(highest, white)
}
"""


def write_small_model(folder):
    graph = onnx.parser.parse_model(NETWORK).SerializeToString()
    card = Card(("dent",), 32, sha256=hashlib.sha256(graph).hexdigest(), lineage={"name": "small", "version": 1})
    write_model(graph, card, folder)
    return folder
