"""Prints the seconds that a loader takes over FOLDER at SIDE px, and saves the pixels to FILE."""

import sys
import time

import numpy as np
import torch
from torchvision import datasets
from torchvision.transforms import InterpolationMode, v2

if __name__ == "__main__":
    folder, side, output = sys.argv[1:]
    start = time.perf_counter()
    # Resizing a uint8 tensor is vectorised, and faster than resizing in Pillow.
    resize = v2.Compose([v2.PILToTensor(), v2.Resize([int(side)] * 2, InterpolationMode.BICUBIC)])
    loader = torch.utils.data.DataLoader(datasets.ImageFolder(folder, resize), 4, num_workers=2)
    pixels = torch.cat([images for images, _ in loader])
    print(time.perf_counter() - start)
    np.save(output, pixels.permute(0, 2, 3, 1).numpy())
