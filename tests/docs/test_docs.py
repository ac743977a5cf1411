"""The manual's code runs, and its links and names exist. docs/development.md has the rules for blocks."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
EXAMPLES = [path.read_text() for path in ROOT.glob("examples/**/*") if path.suffix in (".c", ".py", ".txt")]
on_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run(*command):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout
    return result.stdout


def run_kiln(code):
    names = re.findall(r"^kernel (\w+)", code, re.M)
    Path(f"{names[0]}.kiln").write_text(code)
    for name in names:
        run("build/irdump", f"{names[0]}.kiln", "--kernel", name)


def run_c(code):
    Path("block.c").write_text("#include <kiln/kiln.h>\n" + code)
    compile_block = ["cc", "-std=c11", "-Wall", "-Werror", f"-I{ROOT}/include", "block.c"]
    if "int main(" in code:
        run(*compile_block, "-Lbuild", "-lkiln_conformance", "-lkiln", "-lm", "-Wl,-rpath,build")
        run("./a.out")
    else:
        run(*compile_block, "-c")


def run_console(code):
    for step in re.split(r"^\$ ", code, flags=re.M)[1:]:
        command, expected = step.split("\n", 1)
        output = run("bash", "-o", "pipefail", "-c", command)
        assert doctest.OutputChecker().check_output(expected, output, doctest.ELLIPSIS), (
            f"{command}\n{output}"
        )


@on_each_page
def test_the_code_runs(page, build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILN_TUNING", "off")
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setenv("PYTHONPATH", str(build / "python"), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(build), prepend=os.pathsep)
    Path("build").symlink_to(build)
    Path("examples").symlink_to(ROOT / "examples")
    script = ""
    for language, code in BLOCK.findall(page.read_text()):
        if language in ("", "sh") or any(code in example for example in EXAMPLES):
            continue
        if language == "python":
            script += "" if "import torch" in code else code
        else:
            {"kiln": run_kiln, "c": run_c, "console": run_console}[language](code)
    if script:
        run(sys.executable, "-c", script)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_matmul_shown_is_the_one_that_is_timed(page, kernels):
    assert (kernels / "matmul.kiln").read_text() in (ROOT / page).read_text()


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@on_each_page
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()


@on_each_page
def test_the_c_names_exist(page):
    headers = [*ROOT.glob("include/**/*.h"), ROOT / "examples/object.c"]
    declared = set(re.findall(r"\w+", "".join(header.read_text() for header in headers)))
    assert set(re.findall(r"`(kiln_\w*[a-z\d])[`(]", page.read_text())) <= declared
