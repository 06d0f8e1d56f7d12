"""Migrates k-means models."""

from .fields import StateMigration, Values, select_public


def _migrate_kmeans(parameters: Values, attributes: Values) -> Values:
    state = select_public(attributes, "cluster_centers", "labels", "inertia", "history", "n_iter")
    return state | {"metric": parameters["metric"]}


def _migrate_minibatch(parameters: Values, attributes: Values) -> Values:
    return _migrate_kmeans(parameters, attributes) | {
        "n_steps": attributes["n_steps_"],
        "center_weights": attributes["_counts"],
        "n_rows_since_reassignment": attributes["_n_since_reassigning"],
        "stream_seed": attributes["_stream_seed"],
    }


STATE_MIGRATIONS: dict[str, StateMigration] = {"KMeans": _migrate_kmeans, "MiniBatchKMeans": _migrate_minibatch}
