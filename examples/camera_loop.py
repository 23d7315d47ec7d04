"""Judge each frame of a camera, and pass a part only if its verdict is OK.

    python camera_loop.py model 0                 # the first camera
    python camera_loop.py model shift.avi         # a video
    python camera_loop.py model frames/%04d.png   # numbered images

`model` is a folder that `defectflow pull` wrote.
"""

import argparse
import itertools
import sys

import cv2

from defectflow import Inspector


def sort_part(number: int, passed: bool, reason: str) -> None:
    """Tell the line what to do with a part. Put the call to your PLC here."""
    print(number, "pass" if passed else "eject", reason, flush=True)


def watch(inspector: Inspector, camera: cv2.VideoCapture) -> None:
    """Sort one part for each frame, until a recording ends or the camera fails."""
    length = int(camera.get(cv2.CAP_PROP_FRAME_COUNT))  # a live camera has none
    for number in range(length) if length > 0 else itertools.count():
        was_read, frame = camera.read()
        result = inspector.inspect(frame, channels="bgr")  # a failed read gives None, which is ERROR

        # Ask for OK, never for "not NG": after an ERROR or a REVIEW, nobody has judged the part.
        details = result.error or ", ".join(sorted(set(result.detections.classes)))
        sort_part(number, result.verdict == "OK", f"{result.verdict} {details}".strip())
        if not was_read:
            sys.exit("The camera gave no frame. Stop the line.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("source")
    arguments = parser.parse_args()

    inspector = Inspector.load(arguments.model)
    camera = cv2.VideoCapture(int(arguments.source) if arguments.source.isdigit() else arguments.source)
    try:
        watch(inspector, camera)
    finally:
        camera.release()


if __name__ == "__main__":
    main()
