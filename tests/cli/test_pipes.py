import select
import shutil
import signal
from subprocess import PIPE, Popen

from tests.helpers import APP, TEST, TRAIN, succeeds


def started(*arguments):
    return Popen([*APP, *map(str, arguments)], stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0)


def test_every_line_gets_a_row(model_file):
    lines = "\ufeffwhere is my parcel\r\n\r\n__label__bug\r\n__label__bug where is my parcel"
    rows = succeeds("predict", model_file, input=lines).stdout.split("\n")
    assert rows == [rows[0], "", "", rows[0], ""] and rows[0].startswith("delivery\t")
    assert succeeds("predict", model_file, "--text", "where is\nmy parcel").stdout == rows[0] + "\n"


def test_each_line_is_answered_before_the_next_is_sent(model_file):
    with started("predict", model_file, "-", "--threads", 2) as process:
        for line, label in ((b"my parcel is late\n", b"delivery"), (b"app crashes\n", b"bug")):
            process.stdin.write(line)
            assert select.select([process.stdout], [], [], 120)[0]
            assert process.stdout.readline().startswith(label)


def test_a_closed_reader_ends_prediction_quietly(model_file, tmp_path):
    (tmp_path / "many.txt").write_bytes(TEST.read_bytes() * 2000)
    succeeds("predict", model_file, TEST)  # Anything to compile is announced here.
    with started("predict", model_file, tmp_path / "many.txt") as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == 0


def test_ctrl_c_leaves_the_old_model(tmp_path, model_file):
    shutil.copy(model_file, tmp_path / "model")
    flags = "--out", tmp_path / "model", "--epochs", 1_000_000, "--threads", 2
    with started("train", TRAIN, *flags) as process:
        assert any(b"Training on" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 130 and b"Traceback" not in errors
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [model_file.read_bytes()]
