import distributed
import pytest


def start_cluster():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as cluster_client,
    ):
        yield cluster_client


client = pytest.fixture(start_cluster, scope="module", name="client")
disposable_client = pytest.fixture(start_cluster, name="disposable_client")
