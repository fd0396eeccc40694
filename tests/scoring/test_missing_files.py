import json
import os
import re

import pytest

from tests.helpers import pair_rows, picture, sics, sics_process, write_rows


@pytest.mark.slow
def test_a_missing_file_gets_its_row_without_importing_a_model_library(tmp_path):
    picture(1).save(tmp_path / "ref.png")
    profiled = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = sics_process("score", "ref.png", "gone.png", cwd=tmp_path, env=profiled)
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert "typer" in imported and imported.isdisjoint({"torch", "transformers", "onnxruntime"})
    row = json.loads(result.stdout)
    assert (row["score"], row["judge"], row["error"]) == (None, "lite", "gone.png does not exist")
    assert result.returncode == 3 and "gone.png does not exist" in result.stderr


def test_a_few_missing_files_are_reported_before_the_judge_loads(tmp_path):
    pairs = write_rows(tmp_path / "pairs.jsonl", pair_rows(tmp_path, subjects=2))
    (tmp_path / "s1.png").unlink()
    result = sics("score", "--pairs", pairs, "--judge=gone.py:Mine")
    assert re.search(r"(?s)cannot find .*s1\.png\. The other.*no judge", result.stderr)
