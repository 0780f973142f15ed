"""The cluster that `cluster=None` means."""

import os
import threading

from zmr.client import fleet
from zmr.client.cluster import Cluster
from zmr.client.local import LocalCluster

_lock = threading.Lock()
_clusters: dict[tuple[str, ...] | None, Cluster] = {}  # kept until exit


def cluster() -> Cluster:
    with _lock:
        which = fleet.given()
        if which in _clusters and _clusters[which].refused:  # this home may have a new token
            _clusters[which].close()
        if which not in _clusters or _clusters[which].closed:
            _clusters[which] = fleet.connect() if which else LocalCluster()
        return _clusters[which]


def _after_fork() -> None:
    """The parent's clusters live in threads that the child doesn't have."""
    global _lock, _clusters
    _lock = threading.Lock()
    _clusters = {}


os.register_at_fork(after_in_child=_after_fork)
