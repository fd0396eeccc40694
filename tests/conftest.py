import ctypes
import fcntl
import gc
import os
import shutil
import socket
import struct
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# xdist's workers inherit this folder from the process that starts them, which also removes it.
INHERITED = "PYTEST_XDIST_WORKER" in os.environ and "SICS_TESTS_FOLDER" in os.environ
CACHE = Path(
    os.environ["SICS_TESTS_FOLDER"] if INHERITED else tempfile.mkdtemp(prefix="sics-tests-")
)
# The hub client reads these on import. With them, no test reaches a network or the user's caches.
os.environ |= {
    "SICS_TESTS_FOLDER": str(CACHE),
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_CACHE": str(CACHE / "hub"),
    "SICS_CACHE": str(CACHE / "sics"),
    "OMP_NUM_THREADS": "1",
    "WANDB_MODE": "offline",
    "WANDB_DIR": str(CACHE / "wandb"),
    "WANDB_CACHE_DIR": str(CACHE / "wandb"),
    "WANDB_CONFIG_DIR": str(CACHE / "wandb"),
    "WANDB_DATA_DIR": str(CACHE / "wandb"),
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}
for name in ("SICS_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
    os.environ.pop(name, None)

# torch's rendezvous listens on every interface. Where it is permitted, the tests move to a network
# namespace whose only interface is loopback.
CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1
if sys.platform == "linux" and ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0:
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


# At the default rate, collecting garbage is a third of the time to import torch and transformers.
gc.set_threshold(50_000)

# One worker runs each file. These start first, so that the short files fill the time at the end.
# A folder here stays on one worker, so that its server starts once.
LONGEST_FIRST = (
    "tests/train/test_distributed.py",
    "tests/serve/",
    "tests/doctor/test_full.py",
    "tests/pipeline/test_run.py",
    "tests/train/test_resuming.py",
    "tests/train/test_training.py",
    "tests/train/test_lite.py",
    "tests/train/test_validation.py",
    "tests/cli/test_machine.py",
)


def _group(node_id):
    return next(filter(node_id.startswith, LONGEST_FIRST), node_id.partition("::")[0])


def _uses_gpus(config):
    return config.option.markexpr == "gpu"


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: uses this machine's GPUs. Run these with -m gpu.")
    config.addinivalue_line("markers", "slow: trains a model, or starts a server or a browser.")
    # CUDA reads this at its first use. The other tests expect the precision of a CPU.
    if not _uses_gpus(config):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if gone := [path for path in LONGEST_FIRST if not (config.rootpath / path).exists()]:
        raise pytest.UsageError(f"LONGEST_FIRST names tests that have moved: {', '.join(gone)}")


def pytest_collection_modifyitems(items):
    places = {group: place for place, group in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(_group(item.nodeid), len(places)))


def pytest_runtest_setup(item):
    from sics.runtime.devices import has_gpu

    if item.get_closest_marker("gpu") and not (_uses_gpus(item.config) and has_gpu()):
        pytest.skip("it needs a GPU, and -m gpu")


def pytest_xdist_make_scheduler(config, log):
    from xdist.scheduler import LoadFileScheduling

    class GroupScheduling(LoadFileScheduling):
        _split_scope = staticmethod(_group)

    config.option.loadscopereorder = False  # xdist would start with the files of most tests
    return GroupScheduling(config, log) if config.getvalue("dist") == "loadfile" else None


def pytest_unconfigure():
    if not INHERITED:
        shutil.rmtree(CACHE)


def built_once(name, build):
    """The path that `build(folder)` returns. The first worker to ask builds it for all of them."""
    folder = CACHE / "fixtures" / name
    folder.parent.mkdir(exist_ok=True)
    with folder.with_suffix(".lock").open("a+") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        if not record.seek(0, os.SEEK_END):
            shutil.rmtree(folder, ignore_errors=True)  # what a failed attempt left
            folder.mkdir()
            record.write(str(build(folder)))
        record.seek(0)
        return Path(record.read())


@pytest.fixture(scope="session")
def warm_python():
    """Use it as `sys.executable`, where a test needs processes and not their start-up."""
    from tests.warm import fork_server

    with fork_server(Path(tempfile.mkdtemp(dir=CACHE))) as program:
        yield str(program)


@pytest.fixture(scope="session")
def warm_sics(warm_python):
    from tests.helpers import SICS

    return [warm_python, *SICS[1:]]


@pytest.fixture(scope="session")
def qwen():
    return tiny_model("qwen")


@pytest.fixture(scope="session")
def smolvlm():
    return tiny_model("smolvlm")


def tiny_model(name):
    from tests import tiny

    return built_once(name, lambda folder: getattr(tiny, f"save_{name}")(folder / name))


@pytest.fixture(scope="session")
def qwen3():
    return tiny_model("qwen3")


@pytest.fixture(scope="session")
def internvl():
    return tiny_model("internvl")


@pytest.fixture(scope="session")
def gemma3():
    return tiny_model("gemma3")


@pytest.fixture(scope="session")
def dinov2():
    from tests.tiny import cache_dinov2

    return built_once("dinov2", lambda _: cache_dinov2(CACHE / "hub"))


@pytest.fixture(scope="session")
def siglip(dinov2):
    """With DINOv2, all that a lite judge needs."""
    from tests.tiny import cache_siglip

    return built_once("siglip", lambda _: cache_siglip(CACHE / "hub"))


@pytest.fixture(scope="session")
def pairs_file():
    from tests.helpers import pair_rows, write_rows

    return built_once("pairs", lambda folder: write_rows(folder / "pairs.jsonl", pair_rows(folder)))


@pytest.fixture(scope="session")
def data(pairs_file):
    from sics.data_prep.sft.build import build_dataset

    def build(_):
        build_dataset(pairs_file, pairs_file.parent / "data")
        return pairs_file.parent / "data"

    return built_once("data", build)


@pytest.fixture(scope="session")
def train(qwen, data, tmp_path_factory):
    """Trains the tiny Qwen with the 7B recipe and the given changes, and returns the folder."""
    from sics.recipe import load_recipe
    from sics.train.train import train_judge
    from tests.helpers import TINY

    def run(overwrite=False, **changes):
        out = tmp_path_factory.mktemp("trained") / "judge"
        settings = TINY | {"model": str(qwen), "data": data, "output_dir": out} | changes
        return train_judge(load_recipe("qwen2.5-vl-7b", settings), overwrite=overwrite)

    return run


@pytest.fixture(scope="session")
def judge(train):
    return built_once("judge", lambda folder: train(output_dir=folder / "judge"))


@pytest.fixture(scope="session")
def explaining_judge(train):
    settings = {
        "reply_order": "explanation-first",
        "max_steps": 120,
        "eval_steps": 60,
        "save_steps": 60,
    }
    return built_once("explaining", lambda folder: train(output_dir=folder / "judge", **settings))


@pytest.fixture(scope="session")
def suite_data():
    """Examples of two rubrics. Both show the prompt, and one has two dimensions from 1 to 10."""
    from tests.rubrics import build_suite_data

    return built_once("suite-data", build_suite_data)


@pytest.fixture(scope="session")
def suite_judge(train, suite_data):
    settings = {"data": suite_data, "max_steps": 12, "digit_weight": 0.5}
    return built_once("suite-judge", lambda folder: train(output_dir=folder / "judge", **settings))


@pytest.fixture
def any_digit_share(monkeypatch):
    """Read the digits of a random model, although they have little of its probability."""
    monkeypatch.setattr("sics.judges.conversation._MIN_DIGIT_SHARE", 0)


@pytest.fixture
def mock(tmp_path, monkeypatch):
    from tests.endpoint import mock_endpoint

    # An earlier mock may have had the same port, and so the same cached verdicts.
    monkeypatch.setenv("SICS_CACHE", str(tmp_path / "cache"))
    with mock_endpoint() as server:
        yield server
