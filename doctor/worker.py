"""The child process of `Workspace.compute`."""

import json
import pickle
import sys
from pathlib import Path
from pkgutil import resolve_name

if __name__ == "__main__":
    call, result = map(Path, sys.argv[1:])
    function, arguments = pickle.loads(call.read_bytes())
    result.write_text(json.dumps(resolve_name(function)(*arguments)))
