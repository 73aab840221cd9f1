"""Print what a converted YOLOv8 detector finds in one frame: python detect.py MODEL.xml [IMAGE].

The model must have been converted as docs/preprocessing.md shows. With no image, the first camera is read.
"""

import os
import sys

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

import cv2
import numpy as np
import openvino as ov

LEAST_SCORE, MOST_OVERLAP = 0.25, 0.7


def main(path: str, image: str | None = None) -> None:
    frame = cv2.imread(image) if image else cv2.VideoCapture(0).read()[1]
    if frame is None:
        sys.exit(f"cannot read {image or 'the camera'}")
    model = ov.Core().read_model(path)
    info = model.get_rt_info("model_info").value
    rows = ov.compile_model(model, "CPU")(frame[None])[0][
        0
    ].T  # For each candidate: its box, then its scores.
    stretch = np.divide(frame.shape[1::-1], (int(info["orig_width"]), int(info["orig_height"])))
    sizes = rows[:, 2:4] * stretch
    boxes = np.hstack([rows[:, :2] * stretch - sizes / 2, sizes])
    scores, classes, labels = rows[:, 4:].max(1), rows[:, 4:].argmax(1), info["labels"].split()
    for k in cv2.dnn.NMSBoxesBatched(boxes, scores, classes.astype(np.int32), LEAST_SCORE, MOST_OVERLAP):
        left, top, width, height = boxes[k].round().astype(int)
        print(f"{labels[classes[k]]} {scores[k]:.2f} at ({left}, {top}), {width} x {height}")


if __name__ == "__main__":
    main(*sys.argv[1:])
