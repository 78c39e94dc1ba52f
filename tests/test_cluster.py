"""On a real dask cluster of two worker processes."""

import os
import sys
import threading
from unittest import mock

import distributed
import foreign
import numpy as np
import psutil
import pytest
from test_engine import assert_same

import napari_evseg as evseg
from napari_evseg.engine import cluster as clusters
from napari_evseg.engine.run import run_engine
from src_models.interface import load_model

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.fixture(scope="module", autouse=True)
def own_environment():
    """A local cluster sets variables that would slow every later subprocess."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="module")
def workers():
    with distributed.LocalCluster(n_workers=2, memory_limit=0, **LOCAL) as cluster:
        yield cluster


def loads():
    module = sys.modules.get("napari_evseg.engine.cluster")
    return module._model.cache_info().misses if module else 0


def test_a_task_knows_its_workers_threads(workers):
    with distributed.Client(workers, set_as_default=False) as client:
        assert {client.submit(clusters.worker_threads).result()} == set(client.nthreads().values())


def test_a_cluster_gives_the_same_result_with_one_model_a_worker(
    tmp_path, workers, cli, slide_path, model, result
):
    options = "--model", model.bundle.folder, "--scheduler", workers.scheduler_address
    cli("segment", slide_path, "--out", tmp_path / "a.zarr", *options)
    assert_same(evseg.open_result(tmp_path / "a.zarr"), result)
    with distributed.Client(workers, set_as_default=False) as client:
        assert set(client.run(loads).values()) == {1}


def test_a_users_own_object_runs_on_the_workers(tmp_path, workers, slide_path, foreign_result):
    slide, out, own = evseg.open_slide(slide_path), tmp_path / "a.zarr", foreign.OwnModel()
    with clusters.Cluster(workers.scheduler_address) as cluster:
        list(run_engine(slide, out, load_model(own), cluster=cluster))
        own.lock = threading.Lock()
        with pytest.raises(evseg.EvsegError, match="own: cannot be sent to the workers"):
            list(run_engine(slide, out, load_model(own), cluster=cluster, overwrite=True))
    result = evseg.open_result(out)
    np.testing.assert_array_equal(result.probability[0], foreign_result.probability[0])
    np.testing.assert_array_equal(result.classes.levels[0], foreign_result.classes.levels[0])


def test_a_workers_failure_is_told_plainly(tmp_path, workers, cli, slide_path, model):
    options = "--model", model.bundle.folder, "--scheduler", workers.scheduler_address
    told = cli("segment", slide_path, "--out", tmp_path, *options, "--device", "cuda:99", status=1)
    assert "cuda:99: this device cannot be used" in told.stderr
    assert evseg.open_result(tmp_path / "case.ome.zarr").summary() == "Nothing has been segmented."


def test_a_worker_is_killed_in_the_middle(tmp_path, workers, slide_path, model, result):
    with clusters.Cluster(workers.scheduler_address) as cluster:
        victim = psutil.Process(min(cluster.client.run(os.getpid).values()))
        events = run_engine(
            evseg.open_slide(slide_path), tmp_path / "a.zarr", model, cluster=cluster
        )
        assert next(event for event in events if event.mask_changed and event.fraction).fraction < 1
        victim.kill()
        list(events)
    assert_same(evseg.open_result(tmp_path / "a.zarr"), result)


def test_a_run_waits_for_workers_and_ends_when_the_scheduler_goes(
    tmp_path, slide_path, model, monkeypatch
):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 1)
    empty = distributed.LocalCluster(n_workers=0, **LOCAL)
    address, out = empty.scheduler_address, tmp_path / "a.zarr"
    with empty, clusters.Cluster(address) as cluster:
        events = run_engine(evseg.open_slide(slide_path), out, model, cluster=cluster)
        next(event for event in events if event.stage == "Waiting for a worker")
        empty.close()
        with pytest.raises(evseg.EvsegError, match="scheduler has gone"):
            list(events)
    with pytest.raises(evseg.EvsegError, match="no dask scheduler answers"):
        evseg.segment(slide_path, out, model=model, scheduler=address)
    assert not evseg.open_result(out).finished
