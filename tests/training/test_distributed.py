"""Two real processes, on loopback."""

import os
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

import fasttext_app
from fasttext_app.config import Config
from fasttext_app.training.checkpoint import FILE
from fasttext_app.training.distributed import joined
from tests.helpers import APP, TEST, TRAIN, succeeds

PATIENCE = 120  # Seconds after which a job counts as hung.
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
OUT_OF_MEMORY = """
import torch
from fasttext_app.training import merging
from fasttext_app.training.solvers import sgd_loop
def fail(*_):
    raise torch.OutOfMemoryError()
{} = fail
from fasttext_app.cli import main; main()
"""
# Like NCCL's, this group carries nothing that is on the CPU.
CALLERS_GROUP = """
import sys, torch.distributed as dist, fasttext_app
dist.init_process_group("cuda:gloo")
folder, out = sys.argv[2:4]
fasttext_app.train(folder, distributed=True, threads=1).save(out + str(dist.get_rank()))
assert dist.is_initialized()

# With a GPU for each rank, and then with one for both.
import types, torch
from fasttext_app.config import Config
from fasttext_app.training.distributed import joined
torch.cuda.current_device = lambda: 0
for uuid in (dist.get_rank(), 7):
    torch.cuda.get_device_properties = lambda _: types.SimpleNamespace(uuid=uuid)
    with joined(Config.load(device="cuda")):
        print("joined", file=sys.stderr)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@pytest.fixture
def start():
    """Starts ranks as torchrun does, but with nothing to stop one when the other fails."""
    started = []

    def ranks(*commands, apps=(APP, APP)):
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
        for rank, command in enumerate(commands):
            env = os.environ | LOOPBACK | job | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            whole = [*apps[rank], "train", *map(str, command), "--threads", "1"]
            started.append(subprocess.Popen(whole, env=env, stderr=subprocess.PIPE, text=True))
        return started[-2:]

    yield ranks
    for process in started:
        process.kill()
        process.communicate()


def endings(processes):
    return [(process.communicate(timeout=PATIENCE)[1], process.returncode) for process in processes]


def test_torchrun_trains_one_model_from_uneven_shards(tmp_path):
    lines = sorted(TRAIN.read_text().splitlines())[:-1]  # Three shards and an odd count.
    (tmp_path / "train.txt").write_text("\n".join(lines))
    fasttext_app.prepare(tmp_path / "train.txt", out=tmp_path / "folder", shards=3)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", free_port(), "-m", "fasttext_app"]
    command = ["train", tmp_path / "folder", "--out", tmp_path / "m", "--memory", "1MB"]
    command += ["--engine", "torch", "--epochs", 20]
    result = succeeds(*command, app=torchrun, env=LOOPBACK, timeout=PATIENCE)
    assert result.stderr.count("in each of 2 ranks") == result.stderr.count("Wrote") == 1
    # One rank alone has seen only half of these.
    assert fasttext_app.load(tmp_path / "m").evaluate(TRAIN).precision_at_k > 0.97


def test_a_dead_rank_fails_the_job_and_the_checkpoint_carries_it_on(start, prepared, tmp_path):
    (tmp_path / "c.toml").write_text("patience = 1000")
    plain = [prepared, "--epochs", 25, "--valid", TEST, "--config", tmp_path / "c.toml"]
    whole = [*plain, "--out", tmp_path / "whole"]
    assert [status for _, status in endings(start(whole, whole))] == [0, 0]

    command = [*plain, "--out", tmp_path / "m", "--checkpoint", tmp_path, "--checkpoint-seconds", 0]
    leader, other = start(command, command)
    while leader.poll() is None and not (tmp_path / FILE).exists():
        time.sleep(0.005)
    other.kill()
    [(message, status)] = endings([leader])
    assert status == 1 and "Lost touch with another rank" in message and "Traceback" not in message

    (message, status), _ = endings(start(command, command))
    assert status == 0 and "Carrying on from" in message
    assert (tmp_path / "m").read_bytes() == (tmp_path / "whole").read_bytes()


def test_ranks_with_different_settings_are_refused(start, prepared, tmp_path):
    command = [prepared, "--out", tmp_path / "m"]
    for message, status in endings(start(command, [*command, "--epochs", 2])):
        assert status == 1 and "Rank 1 differs from rank 0: it has epochs = 2, not 5" in message


def test_a_callers_gpu_group_serves_and_ranks_may_not_share_a_gpu(start, prepared, tmp_path):
    command = [prepared, tmp_path / "m"]
    app = [sys.executable, "-c", CALLERS_GROUP]
    for message, status in endings(start(command, command, apps=(app, app))):
        assert status == 1 and "Ranks 0 and 1 have the same GPU" in message
        assert message.splitlines().count("joined") == 1
    first, second = (fasttext_app.load(tmp_path / f"m{rank}") for rank in range(2))
    assert first.evaluate(TRAIN).precision_at_k == second.evaluate(TRAIN).precision_at_k > 0.9


def test_an_error_keeps_nccls_cause(monkeypatch):
    import torch.distributed as dist

    def fail(*_, **__):
        raise dist.DistBackendError(
            "NCCL error in: NCCLUtils.cpp:77, unhandled system error, NCCL version 2.28.9\n"
            "ncclSystemError: System call (e.g. socket, malloc) failed.\nLast error:\n"
            "Error while creating shared memory segment /dev/shm/nccl-a\n"
            "Exception raised from create at NCCLUtils.cpp:77 (most recent call first):\nframe #0"
        )

    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        with joined(Config.load(device="cpu")) as (group, _):
            monkeypatch.setattr(dist, "all_reduce", fail)
            with pytest.raises(fasttext_app.UserError, match="shared memory segment") as caught:
                group.all_reduce_max(0)
    finally:
        dist.destroy_process_group()
    assert "frame" not in str(caught.value)


def test_a_merge_adds_changes_but_counts_equal_ones_only_twice(monkeypatch):
    import torch

    theirs = torch.tensor([[0.0, 0], [0, 0], [1, 0], [0, 0], [0, 3]])  # Of three other ranks.
    ours = torch.tensor([[0.0, 0], [1, 0], [1, 0], [0, 5], [0, 0]])

    def all_reduce(tensor, most=None, group=None):
        if most is None:
            tensor += 3 * torch.cat([theirs, theirs.square().sum(1, keepdim=True)], 1)[1:]
        else:
            tensor |= theirs.any(1)

    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
    own = torch.ones(5, 2)
    merger = merger_of(own)
    own += ours
    merger.merge()
    assert (own - 1).tolist() == [[0, 0], [1, 0], [2, 0], [0, 5], [0, 6]]

    sent = []
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda marks, *_, **__: sent.append(marks))
    merger.merge()
    assert [marks.tolist() for marks in sent] == [[0] * 5]  # No row differs from the last merge.


def merger_of(*arrays, paced=False, **methods):
    from fasttext_app.training.merging import RowMerger

    return RowMerger(SimpleNamespace(arrays=lambda: arrays, **methods), paced, None)


def test_a_merge_asks_once_which_rows_changed_and_takes_an_engines_word(monkeypatch):
    import torch

    sent = []
    monkeypatch.setattr(
        torch.distributed, "all_reduce", lambda own, *_, group: sent.append(own.clone())
    )
    monkeypatch.setattr("fasttext_app.training.merging._CELLS_AT_ONCE", 4)
    marked, empty, scanned, bias = (torch.zeros(shape) for shape in ((3, 2), (0, 2), (5, 2), 2))
    moved = torch.tensor([0, 1, 0], dtype=torch.uint8)
    merger = merger_of(marked, empty, scanned, bias, moved_rows=lambda: [moved])
    marked[1:], scanned[::2], bias[1] = 1, 2, 3
    merger.merge()
    assert sent[0].tolist() == [0, 1, 0, 1, 0, 1, 0, 1, 0, 1] and not moved.any()
    assert [rows[:, 0].tolist() for rows in sent[1:]] == [[1], [2, 2], [2], [3]]


def test_paced_merges_take_a_tenth_of_the_time(monkeypatch):
    import torch

    clock = [0]
    monkeypatch.setattr("fasttext_app.training.merging.monotonic", lambda: clock[0])
    monkeypatch.setattr(
        torch.distributed, "all_reduce", lambda *_, group: clock.insert(0, clock[0] + 2)
    )
    for paced in (True, False):
        merger, due = merger_of(torch.zeros(2), paced=paced), []
        merger.merge()
        for seconds in (17, 1):
            clock[0] += seconds
            due.append(merger.is_due())
        assert due == [not paced, True]


@pytest.mark.parametrize("failing", ["merging.RowMerger.__init__", "sgd_loop.TrainingLoop._next"])
def test_every_rank_reports_the_one_that_ran_out_of_memory(start, prepared, tmp_path, failing):
    command = [prepared, "--out", tmp_path / "m"]
    apps = APP, [sys.executable, "-c", OUT_OF_MEMORY.format(failing)]
    for message, status in endings(start(command, command, apps=apps)):
        assert status == 1 and "Rank 1: The GPU ran out of memory" in message
        assert "Traceback" not in message and "Lost touch" not in message
