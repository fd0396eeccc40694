"""The commands that do not train work without the names that Windows lacks."""

import json
import subprocess
import sys

import pytest

from tests.helpers import pair_rows, write_rows

pytestmark = pytest.mark.slow

WITHOUT_POSIX = """
import json, os, signal, sys

sys.modules.update(dict.fromkeys(["fcntl", "pwd", "grp", "resource", "termios"]))
for owner, names in (signal, "SIGHUP SIGKILL"), (os, "fork killpg register_at_fork"):
    for name in names.split():
        vars(owner).pop(name, None)

from sics.cli.app import main
from sics.runtime.processes import StageError

assert "failed" in str(StageError("data", 1))
for words in json.loads(sys.argv[1]):
    sys.argv[1:] = words
    try:
        main()
    except SystemExit as end:
        assert not end.code, words
"""


def test_help_data_scoring_and_reports_need_no_posix_names(mock, tmp_path):
    write_rows(tmp_path / "p.jsonl", pair_rows(tmp_path))
    mock.answer = lambda body: (200, {"choices": [{"message": {"content": '{"score": 3}'}}]})
    commands = [
        ["--help"],
        ["data", "build", "p.jsonl", "--out=data"],
        ["score", "--pairs=p.jsonl", f"--judge={mock.url}", "--out=s.jsonl"],
        ["align", "p.jsonl", "--scores=s.jsonl", "--out=report"],
        ["cache"],
    ]
    command = [sys.executable, "-P", "-c", WITHOUT_POSIX, json.dumps(commands)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "report/alignment.json").read_text())["judges"]["s"]["n"] == 15
