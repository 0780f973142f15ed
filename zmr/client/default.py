"""The cluster that `cluster=None` means."""

import os
import threading

from zmr.client.cluster import Cluster
from zmr.client.local import LocalCluster

_lock = threading.Lock()
_local: Cluster | None = None


def cluster() -> Cluster:
    global _local
    with _lock:
        if _local is None or _local.closed:
            _local = LocalCluster()
        return _local


def _after_fork() -> None:
    """The parent's cluster lives in a thread that the child doesn't have."""
    global _lock, _local
    _lock, _local = threading.Lock(), None


os.register_at_fork(after_in_child=_after_fork)
