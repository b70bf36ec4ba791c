from concurrent.futures import ThreadPoolExecutor

import pytest

from fasttext_app import ScoreCounts, UserError
from fasttext_app.scoring import run
from fasttext_app.scoring.limits import Cutoff, Limits
from fasttext_app.scoring.plan import check_part
from tests import helpers
from tests.scoring.corpus import NAMES, ROWS, contents, write

TOP = {"keep_top": 0.3, "any_label": True}


def test_parts_that_start_together_write_what_one_run_would(score, out, tmp_path):
    with ThreadPoolExecutor(5) as pool:
        counts = list(pool.map(lambda at: score(**TOP, part=(at, 5)), range(5)))
    assert sum(counts, ScoreCounts()) == score(**TOP, out=tmp_path / "whole")
    assert contents(out) == contents(tmp_path / "whole") and counts[4] == ScoreCounts()


def test_a_job_may_be_finished_in_other_parts_or_whole(score, out):
    score(part=(1, 3))
    first = (out / NAMES[1]).stat().st_ino
    score(part=(1, 2))
    assert sorted(contents(out)) == NAMES[1::2]
    assert score() == ScoreCounts(kept=4 * len(ROWS)) and (out / NAMES[1]).stat().st_ino == first


def test_a_part_takes_the_threshold_of_one_that_overtook_it(score, out, monkeypatch):
    def overtaken(*_):
        monkeypatch.setattr(run, "find_limits", lambda *_: [Limits({"": Cutoff(0.0)})])
        score(**TOP, part=(1, 2))
        return [Limits({"": Cutoff(1.0)})]

    monkeypatch.setattr(run, "find_limits", overtaken)
    counts = score(**TOP, part=(0, 2))
    assert counts.kept == 2 * (len(ROWS) - 1) and counts.steps[0].threshold == 0


def test_a_part_clears_only_its_own_drafts(score, corpus, out):
    write(corpus / "a.jsonl.gz", ROWS)
    own, other = out / ".a.jsonl.0123abcd.partial", out / ".a.jsonl.gz.0123abcd.partial"
    out.mkdir()
    own.touch()
    other.touch()
    score(part=(0, 2))
    assert other.exists() and not own.exists()


def test_parts_with_different_options_cannot_mix_their_shards(score, out):
    with pytest.raises(UserError, match="Another job has started"):
        score(part=(0, 2), progress=lambda *_: score(part=(1, 2), prefix="p_"))
    assert sorted(contents(out)) == NAMES[1::2]


@pytest.mark.parametrize(("index", "count"), [(4, 4), (-1, 4), (0, 0)])
def test_a_part_outside_the_array_is_refused(index, count):
    with pytest.raises(UserError, match=r"counts from 0 to 3|1 or more"):
        check_part(index, count)


def test_the_command(model_file, corpus, out):
    result = helpers.succeeds("score", model_file, corpus, "--out", out, "--part", "2/3")
    assert result.stdout == f"kept {len(ROWS)}, dropped 0\n" and "1 of 4 shards" in result.stderr
    refused = helpers.run("score", model_file, corpus, "--out", out, "--part", "2")
    assert refused.returncode == 1 and refused.stderr.startswith("Error: --part must be I/N")
