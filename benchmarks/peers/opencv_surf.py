"""Times OpenCV's SURF describing given keypoints. Runs on Python 3.7; see docs/development.md."""

import sys
import time

import cv2
import numpy as np

given = np.load(sys.argv[1])
images, points = given["images"], [[] for _ in given["images"]]
for image, y, x, scale in given["keypoints"].tolist():
    points[int(image)].append(cv2.KeyPoint(x, y, 7.5 * scale))

surf, start = cv2.xfeatures2d.SURF_create(), time.perf_counter()
for image, own in zip(images, points):  # noqa: B905 (Python 3.7)
    surf.compute(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), own)
print(time.perf_counter() - start)
