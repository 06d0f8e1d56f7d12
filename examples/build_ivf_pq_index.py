"""Builds an IVF-PQ index for faiss from mixwell's codebooks, and compares its recall with that of faiss's own."""

import time

import faiss
import numpy as np
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

from mixwell import KMeans

N_LISTS, N_SUBVECTORS, N_CODES, N_PROBES, N_NEIGHBORS = 512, 12, 256, 16, 10

photos = load_sample_images().images
patches = np.concatenate([extract_patches_2d(photo, (8, 8), max_patches=25_500, random_state=0) for photo in photos])
vectors = np.random.default_rng(0).permutation(patches.reshape(len(patches), -1)).astype(np.float32)
queries, database = vectors[:1000], vectors[1000:]
n_features = database.shape[1]


def train_with_mixwell(index):
    coarse = KMeans(N_LISTS, random_state=0).fit(database)
    residuals = database - coarse.cluster_centers_[coarse.labels_]
    subvectors = np.split(residuals, N_SUBVECTORS, axis=1)
    codebooks = np.array([KMeans(N_CODES, random_state=0).fit(rows).cluster_centers_ for rows in subvectors])
    index.quantizer.add(coarse.cluster_centers_)
    faiss.copy_array_to_vector(codebooks.ravel(), index.pq.centroids)
    index.is_trained = True
    index.precompute_table()


def train_with_faiss(index):
    index.train(database)


true_neighbors = faiss.knn(queries, database, N_NEIGHBORS)[1]
for name, train in [("mixwell", train_with_mixwell), ("faiss", train_with_faiss)]:
    index = faiss.index_factory(n_features, f"IVF{N_LISTS},PQ{N_SUBVECTORS}np")
    start_time = time.perf_counter()
    train(index)
    seconds = time.perf_counter() - start_time
    index.add(database)
    index.nprobe = N_PROBES
    neighbors = index.search(queries, N_NEIGHBORS)[1]
    recall = (neighbors[:, :, None] == true_neighbors[:, None]).any(axis=1).mean()
    error = ((index.sa_decode(index.sa_encode(database)) - database) ** 2).sum(axis=1).mean()
    print(f"{name}: trained in {seconds:.1f} s; squared error {error:.4g}; {N_NEIGHBORS}-recall {recall:.3f}")
