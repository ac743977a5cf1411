"""Runs each of the README's Python examples and commands as printed, alone and in an empty folder.

consumers.sh calls this with nothing on the path but the environment in which it has installed the package.
"""

import doctest
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

README = (Path(__file__).resolve().parents[2] / "README.md").read_text()


def blocks(language):
    found = re.findall(rf"^```{language}\n(.*?)^```$", README, re.M | re.S)
    assert found, f"the README has no {language} block"
    return found


with tempfile.TemporaryDirectory() as folder:
    examples = blocks("python")
    assert any('backend="kiln"' in code and "import kiln" not in code for code in examples)
    for code in examples:
        subprocess.run(["python", "-c", code], cwd=folder, check=True)

    Path(folder, "matmul.kiln").write_text(blocks("kiln")[0])
    for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks("console")), re.M):
        output = subprocess.check_output(shlex.split(command), cwd=folder, text=True)
        assert doctest.OutputChecker().check_output(expected, output, doctest.ELLIPSIS), output
