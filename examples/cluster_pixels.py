"""Clusters the colors of half a million pixels, from scikit-learn's two sample photographs."""

import time

import numpy as np
from sklearn.datasets import load_sample_images

import mixwell


def fit_and_print_time(model, X):
    start_time = time.perf_counter()
    model.fit(X)
    print(f"\n{model} took {time.perf_counter() - start_time:.3f} s and {model.n_iter_} iterations.")
    return model


def print_colors(colors, fractions):
    for color, fraction in sorted(
        zip(colors.round().astype(int).tolist(), fractions, strict=True), key=lambda c: -c[1]
    ):
        print(f"  {fraction:6.1%}  #{bytes(color).hex()}")


mixwell.show_config()
pixels = np.vstack([photo.reshape(-1, 3) for photo in load_sample_images().images])
print(f"\n{len(pixels):,} pixels of type {pixels.dtype}")

clusters = fit_and_print_time(mixwell.KMeans(8, random_state=0), pixels)
print_colors(clusters.cluster_centers_, np.bincount(clusters.labels_) / len(pixels))
print(f"  root mean squared error: {np.sqrt(clusters.inertia_ / pixels.size):.2f} levels")

mixture = fit_and_print_time(mixwell.GaussianMixture(8, random_state=0), pixels)
print_colors(mixture.means_, mixture.weights_)
print(f"  log-likelihood: {mixture.history_[-1]:.3f} per pixel")
