"""Checks that each vLLM release that `pyproject.toml` allows can be installed with the project.

It only resolves the versions, and installs nothing. It needs the package index.
"""

import argparse
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = Path(__file__).parents[1] / "pyproject.toml"


def allowed_series() -> list[str]:
    extra = tomllib.loads(PROJECT.read_text())["project"]["optional-dependencies"]["serve"]
    (vllm,) = [found for found in map(Requirement, extra) if found.name == "vllm"]
    return [f"0.{minor}" for minor in range(100) if f"0.{minor}.0" in vllm.specifier]


def resolve(series: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "uv", "pip", "compile", str(PROJECT), "-", "--system-certs"]
    command += ["--extra=train", "--extra=serve", "--no-header", "--no-annotate"]
    return subprocess.run(command, input=f"vllm=={series}.*", capture_output=True, text=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", nargs="*", help="such as 0.36; by default all that are allowed")
    failed = False
    for series in parser.parse_args().series or allowed_series():
        result = resolve(series)
        names = "vllm==", "torch==", "transformers=="
        chosen = [line for line in result.stdout.splitlines() if line.startswith(names)]
        print(f"{series}: {result.stderr.strip() if result.returncode else ', '.join(chosen)}")
        failed |= bool(result.returncode)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
