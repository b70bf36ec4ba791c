import os
import stat
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fasttext_app
from fasttext_app.storage.drafts import clear_drafts
from fasttext_app.storage.files import replacing
from tests.helpers import TEST, TRAIN, succeeds

posix = pytest.mark.skipif(os.name != "posix", reason="Windows has no modes or groups")
WRITER = """
import sys, pathlib
from fasttext_app.storage.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("slow")
    draft.with_name(".tmpAb12Cd").write_text("as safetensors does")
    print(flush=True)
    sys.stdin.read()
"""


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def write(target, text="new"):
    with replacing(target) as draft:
        draft.write_text(text)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@posix
def test_private_outputs_stay_private(tmp_path, model, model_file, prepared):
    for name, wanted in (("model", 0o600), ("labels.jsonl", 0o640)):
        (tmp_path / name).touch()
        (tmp_path / name).chmod(wanted)
    for path in (*prepared.iterdir(), prepared):
        path.chmod(0o750 if path.is_dir() else 0o600)
    model.save(tmp_path / "model")
    succeeds("predict", model_file, TEST, "--out", tmp_path / "labels.jsonl")
    fasttext_app.prepare(TRAIN, out=prepared, shards=2)  # The shards get other names.
    assert (mode(tmp_path / "model"), mode(tmp_path / "labels.jsonl")) == (0o600, 0o640)
    assert mode(prepared) == 0o750 and set(map(mode, prepared.iterdir())) == {0o600}


@posix
def test_a_draft_is_private_and_a_new_file_has_the_usual_mode(tmp_path, model):
    (tmp_path / "usual").touch()
    model.save(tmp_path / "model")
    with replacing(tmp_path / "file") as draft:
        draft.touch()
        assert mode(draft.parent) & 0o077 == 0
    assert mode(tmp_path / "model") == mode(tmp_path / "file") == mode(tmp_path / "usual")


@posix
def test_the_group_is_kept_or_else_loses_its_access(tmp_path, monkeypatch):
    (target := tmp_path / "file").touch()
    target.chmod(0o664)
    groups = {12345} if os.geteuid() == 0 else set(os.getgroups()) - {target.stat().st_gid}
    if not groups:
        pytest.skip("this user is in only one group")
    os.chown(target, -1, group := min(groups))
    write(target)
    assert (target.stat().st_gid, mode(target)) == (group, 0o664)
    monkeypatch.setattr(os, "chown", lambda *_: None)
    write(target)
    assert mode(target) == 0o644


def test_an_access_control_list_is_kept(tmp_path):
    entries = [(1, 6, -1), (2, 4, 12345), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # One more reader.
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    (target := tmp_path / "file").touch()
    try:
        os.setxattr(target, "system.posix_acl_access", acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no POSIX ACLs")
    write(target)
    assert os.getxattr(target, "system.posix_acl_access") == acl


@pytest.mark.parametrize("is_folder", [False, True])
def test_content_is_flushed_before_the_rename_and_the_folder_after(
    tmp_path, monkeypatch, is_folder
):
    target, flushed = tmp_path / "out", {False: set(), True: set()}
    monkeypatch.setattr(os, "fsync", lambda file: record(getattr(file, "fileno", lambda: file)()))

    def record(descriptor):
        flushed[target.exists()].add(os.fstat(descriptor).st_ino)

    with replacing(target) as draft:
        draft.mkdir() if is_folder else None
        (draft / "part" if is_folder else draft).write_text("new")
    assert (target / "part" if is_folder else target).stat().st_ino in flushed[False]
    if os.name == "posix":
        assert {target.stat().st_ino, tmp_path.stat().st_ino} <= flushed[False]
        assert flushed[True] == {tmp_path.stat().st_ino}


@pytest.mark.parametrize("killed", [False, True])
def test_the_next_run_clears_a_killed_runs_draft_and_spares_a_live_one(tmp_path, killed):
    command = [sys.executable, "-c", WRITER, tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        if killed:
            first.kill()
            first.wait()
        write(tmp_path / "out")
        assert len(names(tmp_path)) == (1 if killed else 2)
    assert names(tmp_path) == ["out"]
    assert (tmp_path / "out").read_text() == ("new" if killed else "slow")


@posix
def test_writers_of_one_target_never_clear_each_others_drafts(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [tmp_path / "out"] * 200))
    assert names(tmp_path) == ["out"]


@pytest.mark.parametrize("dies", [False, True])
def test_a_folder_is_put_back_after_a_stop_between_the_renames(tmp_path, monkeypatch, dies):
    (target := tmp_path / "out").mkdir()
    (target / "kept").touch()

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupt)
        if dies:
            patch.setattr("fasttext_app.storage.drafts._remove", interrupt)
        with replacing(target) as draft:
            draft.mkdir()
    assert target.exists() != dies
    clear_drafts(target)
    assert names(tmp_path) == ["out"] and names(target) == ["kept"]
