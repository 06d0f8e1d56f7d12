"""Pairing labels and weights with the rows of X by their pandas index, where Dask may have reordered either."""

import numpy as np
from narwhals.dependencies import is_into_series

from .._typing import Array, Data
from .containers import is_dask, is_pandas, is_reader, unwrap_container
from .errors import check_length


def make_pairing_error(name: str, cause: str) -> ValueError:
    return ValueError(
        f"Cannot pair {name} with the rows of X: {cause}. Select both as columns of one Dask data frame, or give them "
        "the same unique index."
    )


def make_shuffle_error(name: str, shuffled_name: str) -> ValueError:
    cause = f"a merge, sort or shuffle orders the rows of {shuffled_name} differently in each computation"
    return make_pairing_error(name, f"{cause}, and no unique index identifies them")


def is_default_index(index: Data) -> bool:
    """Whether it is 0, 1, 2 and so on, which a reader or a merge also assigns to rows that have no identity."""
    return index.dtype.kind in "iu" and bool(np.array_equal(index, np.arange(len(index))))


def find_permutation(index: Data, target: Data) -> Array | None:
    """Return the position in `index` of each label of `target`, or None unless both have the same unique labels."""
    if len(index) != len(target) or index.nlevels != target.nlevels or not (index.is_unique and target.is_unique):
        return None
    positions = index.get_indexer(target)
    return positions if positions.min(initial=0) >= 0 else None


def follow_index(name: str, values: Data, target: Data, is_target_default: bool) -> Data:
    """Order pandas `values` as the index `target` of X. They stay as they are if either index is only a row count."""
    check_length(name, len(values), len(target))
    if values.index.equals(target):
        return values
    if (positions := find_permutation(values.index, target)) is not None:
        return values.iloc[positions]
    if is_target_default or is_default_index(values.index):
        return values
    raise make_pairing_error(name, f"its index differs from that of X. To pair them by position, pass {name}.values")


def load_row_values(name: str, values: Data, X: Data, keep_reader: bool = False) -> Data:
    """Bring labels or weights into memory. A Dask series follows the index of X, since Dask may have sorted it."""
    if values is None or type(values) is np.ndarray or np.isscalar(values) or is_into_series(values):
        return values
    if not is_dask(values):
        return values if keep_reader and is_reader(values) else unwrap_container(values, name)
    from .dask_graphs import find_shuffles, is_order_stable, to_row_chunked

    computed = values.compute()
    have_indexes = is_pandas(computed) and is_pandas(X)
    is_stable = not np.ndim(computed) or is_order_stable(find_shuffles(to_row_chunked(values)))
    if not is_stable and (not have_indexes or find_permutation(computed.index, X.index) is None):
        raise make_shuffle_error(name, name)
    if have_indexes:
        return follow_index(name, computed, X.index, is_default_index(X.index) or not values.known_divisions)
    return load_row_values(name, computed, X)
