import math

import pytest

from fasttext_app.native.threads import cpu_quota, ordered_map


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 1.5),
        ({"cpu.max": "max 100000\n"}, math.inf),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        ({}, math.inf),
    ],
)
def test_the_quota_of_a_container(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert cpu_quota(tmp_path) == cores


def test_results_keep_their_order_and_little_is_read_ahead():
    items = iter(range(100))
    results = ordered_map(lambda item: -item, items, 3)
    assert [next(results) for _ in range(5)] == [0, -1, -2, -3, -4]
    assert next(items) < 20


def test_nothing_is_read_ahead_of_an_urgent_item():
    items = iter(range(100))
    assert next(ordered_map(str, items, 3, urgent=lambda _: True)) == "0"
    assert next(items) == 1
