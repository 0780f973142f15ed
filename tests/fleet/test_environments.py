"""`requirements=`, and clients on another Python. The index is a folder that the test fills."""

import os
import shutil
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

import zmr
from tests.conftest import ROOT, alive
from tests.jobs import until


def wheel(index, name, files):
    index.mkdir(exist_ok=True)
    about = f"{name}-1.0.dist-info"
    files |= {
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/RECORD": "",
    }
    with zipfile.ZipFile(index / f"{name}-1.0-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)


def owners_index(index):
    (index / "uv.toml").write_text(f"no-index = true\nfind-links = [{str(index)!r}]")
    return {"UV_CONFIG_FILE": str(index / "uv.toml")}


def test_requirements_are_installed_once_and_run_only_in_the_sandbox(fleet, tmp_path):
    index, marker = tmp_path / "index", tmp_path / "escaped"
    hook = f"import os; os.system('touch {marker} 2>/dev/null')"
    wheel(index, "gearbox", {"gearbox.py": "RATIO = 3", "hook.pth": hook})
    (source := tmp_path / "sourceonly-1.0").mkdir()
    (source / "setup.py").write_text(hook)
    shutil.make_archive(index / source.name, "gztar", tmp_path, source.name)
    fleet.broker()
    fleet.worker("car1", env=owners_index(index))
    (bare := tmp_path / "bare").mkdir()
    fleet.worker("car2", env=owners_index(bare))
    fleet.joined("car1", "car2")

    def fn_map(n):
        import gearbox

        yield n, n * gearbox.RATIO

    with fleet.connect() as cluster:
        with pytest.raises(zmr.TaskError, match="requirements="):
            zmr.run(fn_map, None, [1], cluster=cluster)
        for _ in range(2):
            result = zmr.run(fn_map, None, range(2), cluster=cluster, requirements=["gearbox>=1"])
            assert result == {0: [0], 1: [3]}
            assert "can't install gearbox" in result.stats.left_out["car2"]
        assert fleet.log("car1").count("building an environment") == 1
        with pytest.raises(zmr.ClusterError, match=r"(?s)no worker can.*car1: .*sourceonly"):
            zmr.run(fn_map, None, range(2), cluster=cluster, requirements=["sourceonly"])
    assert not marker.exists()


def test_the_longest_unused_environment_makes_room(fleet, tmp_path):
    for name, size in {"first": 3, "second": 3, "huge": 6}.items():
        wheel(tmp_path / "index", name, {f"{name}.txt": "x" * size * 10**6})
    fleet.broker()
    fleet.worker("car1", "--disk=10M", env=owners_index(tmp_path / "index"))
    with fleet.connect() as cluster:
        for name in ("first", "second"):
            zmr.run(lambda _: None, None, [0], cluster=cluster, requirements=name)
        with pytest.raises(zmr.ClusterError, match="--disk"):
            zmr.run(lambda _: None, None, [0], cluster=cluster, requirements="huge")
    kept = (fleet.folder / "car1/home/environments").glob("*/*/*.txt")
    assert [path.name for path in kept] == ["second.txt"]


@pytest.mark.parametrize("wanted", ["-r x", "a @ file:///x", "./a", "git+ssh://x", "a\n-e ."])
def test_a_requirement_is_only_a_name_and_versions(run, wanted):
    with pytest.raises(ValueError, match="requirement"):
        run(lambda _: None, None, [], requirements=[wanted])


def test_a_worker_without_the_clients_python_never_unpickles_and_names_both(steady, monkeypatch):
    monkeypatch.setattr("zmr.spawn.PYTHON", "3.99")
    mine = rf"{sys.version_info.major}\.{sys.version_info.minor}"
    with steady.connect() as cluster, pytest.raises(zmr.ClusterError, match=rf"{mine} .*3\.99"):
        zmr.run(lambda _: None, None, [0], cluster=cluster)


@pytest.mark.slow
def test_a_client_on_another_python_runs_a_lambda(steady, tmp_path):
    """This one installs from the machine's own package index."""
    version = "3.13" if sys.version_info[:2] != (3, 13) else "3.12"
    beside = Path(sys.base_prefix).parent.glob(f"{version}.*/bin/python{version}")
    if not (other := next(beside, None) or shutil.which(f"python{version}")):
        pytest.skip(f"there is no Python {version}")
    uv, python = [find_uv_bin(), "-q", "--no-python-downloads"], tmp_path / "venv/bin/python"
    subprocess.run([*uv, "venv", "-p", other, tmp_path / "venv"], check=True)
    (source := tmp_path / "source").mkdir()
    for name in ("zmr", "setup.cfg", "pyproject.toml", "README.md"):
        os.symlink(ROOT / name, source / name)
    subprocess.run([*uv, "pip", "install", "-p", python, source], check=True)
    job = "import sys, zmr; print(*zmr.run(lambda _: [(sys.version[:4], 1)], None, [0]))"
    assert steady.run(job, python=python) == f"{version}\n"


def test_a_build_that_nobody_wants_is_stopped(fleet):
    with socket.create_server(("127.0.0.1", 0)) as stalling:
        fleet.broker()
        fleet.worker(
            "car1", env={"UV_DEFAULT_INDEX": f"http://127.0.0.1:{stalling.getsockname()[1]}"}
        )
        with fleet.connect() as cluster:
            job = zmr.submit(lambda _: None, None, [0], cluster=cluster, requirements="slow")
            with stalling.accept()[0]:
                [uv] = [process for process in fleet.family("car1") if process.name() == "uv"]
                job.cancel()
                until(lambda: not alive([uv]), 20)
