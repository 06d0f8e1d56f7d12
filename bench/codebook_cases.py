"""Time to a good answer for large codebooks, with each library's defaults. The objective is the loss per row."""

from functools import partial

import numpy as np

from . import data
from .common import Case, compute_inertia, import_attribute, sample_distinct_rows

N_SUBVECTORS, N_CODES, N_QUANTIZED_ROWS = 48, 256, 65_536


def compute_loss(X, centers):
    return compute_inertia(X, centers) / len(X)


def train_codebook(library, X, k, estimator="KMeans", **settings):
    if library == "e-means":
        from faiss.contrib.e_means import NumpyEmeans

        model = NumpyEmeans(X.shape[1], k, **settings)
        model.train(X)
        return model.centroids
    if library == "superkmeans":
        from superkmeans import SuperKMeans

        return SuperKMeans(k, X.shape[1], hierarchical=True, **settings).train(X)
    return import_attribute(library, "cluster", estimator)(k, random_state=0, **settings).fit(X).cluster_centers_


def prepare_codebook(name, k, mixwell_settings, library):
    X, settings = data.load_rows(name, "f4"), mixwell_settings if library == "mixwell" else {}
    return X, partial(train_codebook, library, X, k, **settings), partial(compute_loss, X)


def prepare_query(n_nearest, library):
    """One row against 4,096 centers. The objective is the sum of the indices found."""
    X = data.load_rows("gloss_embeddings", "f4")
    centers, row = sample_distinct_rows(X, 4096), X[:1].copy()
    if library == "faiss":
        import faiss

        index = faiss.IndexFlatL2(X.shape[1])
        index.add(centers)
        return row, lambda: index.search(row, n_nearest)[1], np.sum
    model = import_attribute(library, "cluster", "KMeans").from_centers(centers)
    if n_nearest == 1:
        return row, lambda: model.predict(row), np.sum
    return row, lambda: model.nearest_centers(row, n_nearest)[0], np.sum


def prepare_product_quantization(library):
    X = data.load_rows("gloss_embeddings", "f4")
    X = X[np.random.default_rng(0).choice(len(X), N_QUANTIZED_ROWS, replace=False)]
    subvectors = np.split(X, N_SUBVECTORS, axis=1)

    def train_with_faiss():
        import faiss

        quantizer = faiss.ProductQuantizer(X.shape[1], N_SUBVECTORS, N_CODES.bit_length() - 1)
        quantizer.train(X)
        return faiss.vector_to_array(quantizer.centroids).reshape(N_SUBVECTORS, N_CODES, -1)

    def train_each_codebook():
        return [train_codebook(library, rows, N_CODES) for rows in subvectors]

    call = train_with_faiss if library == "faiss" else train_each_codebook
    return X, call, lambda codebooks: sum(map(compute_loss, subvectors, codebooks))


def prepare_discriminant_prediction(method, library):
    """LDA with 1,000 classes of 1,000 features, on 200 rows. The objective is the mean absolute output."""
    generator, y = np.random.default_rng(0), np.arange(5000) % 1000
    X = (generator.normal(size=(1000, 1000))[y] + generator.normal(size=(5000, 1000))).astype("f4")
    estimator_type = import_attribute(library, "discriminant_analysis", "LinearDiscriminantAnalysis")
    model = estimator_type(shrinkage=None).fit(X, y)
    return X[:200], partial(getattr(model, method), X[:200]), lambda output: np.abs(output).mean()


def generate_codebook_cases():
    for name, k in [
        ("gloss_embeddings", 4096),
        ("gloss_pca128", 1500),
        ("fashion_pca128", 2048),
        ("fashion_patches", 1500),
        ("fashion", 2048),
        ("photo_patches", 1024),
    ]:
        yield Case(f"codebook-{name}-k{k}", 2, ("mixwell", "e-means"), partial(prepare_codebook, name, k, {}))
    one_epoch = {"estimator": "MiniBatchKMeans", "max_iter": 1, "compute_labels": False}
    prepare = partial(prepare_codebook, "gloss_embeddings", 4096, one_epoch)
    yield Case("codebook-one-epoch-gloss_embeddings-k4096", 1.5, ("mixwell", "superkmeans"), prepare)
    yield Case("codebook-pq48-gloss_embeddings-k256", 1, ("mixwell", "faiss"), prepare_product_quantization)
    for n_nearest in (1, 10):
        prepare = partial(prepare_query, n_nearest)
        yield Case(f"query-gloss_embeddings-k4096-nearest{n_nearest}", 1.5, ("mixwell", "faiss"), prepare)
    for method in ("predict", "transform"):
        prepare = partial(prepare_discriminant_prediction, method)
        yield Case(f"query-lda-{method}-1000x1000-n200", 1, ("mixwell", "scikit-learn"), prepare)
