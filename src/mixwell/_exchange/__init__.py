"""Conversion of fitted models to ONNX, and to and from scikit-learn."""

from typing import Any

from ._sklearn import from_sklearn, to_sklearn

__all__ = ["from_sklearn", "to_onnx", "to_sklearn"]


def to_onnx(model: Any, *, dtype: Any = "auto") -> Any:
    """Return a fitted model as an ONNX graph, which predicts where mixwell is not installed. It needs the extra "onnx".

    Parameters
    ----------
    model : fitted estimator of numeric features, or a Pipeline of scalers, PCA or LDA that ends with one
    dtype : "auto", float32 or float64, default="auto"
        The type of the input and of the real-valued outputs. "auto" is float32, unless the model was fitted on
        float64 values that float32 cannot resolve, such as timestamps. The graph always computes in float64.

    Returns
    -------
    onnx.ModelProto
        The input "X" has shape (n_samples, n_features). The first output is "label". K-means adds "distances", a
        classifier adds "probabilities", and a mixture adds "probabilities" and, if it is Gaussian, "log_density".
    """
    from ._onnx import export_model

    return export_model(model, dtype)
