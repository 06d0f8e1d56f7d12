"""Redraws a photograph in 16 colors, and writes it to quantized.png."""

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import mixwell

photo = load_sample_image("china.jpg")
pixels = photo.reshape(-1, 3)  # uint8, which is clustered without conversion
model = mixwell.KMeans(16, random_state=0).fit(pixels)

image = Image.fromarray(model.labels_.astype(np.uint8).reshape(photo.shape[:2]))
image.putpalette(model.cluster_centers_.round().astype(np.uint8).tobytes())
image.save("quantized.png")
print(f"{len(np.unique(pixels, axis=0)):,} colors became 16, and quantized.png is written.")
print(f"The root mean squared error is {np.sqrt(model.inertia_ / pixels.size):.1f} levels of 255.")
