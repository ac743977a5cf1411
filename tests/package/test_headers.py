"""The public headers stand alone, and declare exactly what the libraries export."""

import re
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(__file__).parents[2] / "include"
HEADERS = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.rglob("*.h"))
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror", f"-I{INCLUDE}"]


def output_of(*command, source=None):
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def exports_of(library):
    return set(output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library).split())


def functions_of(header, folder):
    """What GCC finds declared in a header, and in the public headers that it includes."""
    listing = folder / "declarations"
    output_of(
        "gcc", *STRICT, "-fsyntax-only", "-aux-info", listing, "-xc", "-", source=f"#include <{header}>"
    )
    return set(re.findall(r"\b(kiln_\w+)(?: \((?!\*)|;)", re.sub(r"/\*.*?\*/", "", listing.read_text())))


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("compiler", ["cc -xc -std=c11", "c++ -xc++ -std=c++11"])
def test_a_header_compiles_alone_and_twice(compiler, header):
    output_of(*compiler.split(), *STRICT, "-fsyntax-only", "-", source=f"#include <{header}>\n" * 2)


def test_the_libraries_export_what_the_headers_declare(build, tmp_path):
    declared = functions_of("kiln/kiln.h", tmp_path)
    assert exports_of(build / "libkiln.so") == declared
    assert (
        exports_of(build / "libkiln_conformance.so")
        == functions_of("kiln/conformance.h", tmp_path) - declared
    )


def test_cpp_links_every_function_and_gets_this_version(build, tmp_path):
    uses = "".join(f"(void *){name}," for name in exports_of(build / "libkiln.so"))
    source = f"#include <kiln/kiln.h>\nvoid *uses[] = {{{uses}}};\n"
    source += "int main() { return kiln_version() != KILN_VERSION; }"
    link = [f"-L{build}", "-lkiln", f"-Wl,-rpath,{build}", "-o", tmp_path / "app"]
    output_of("c++", f"-I{INCLUDE}", "-xc++", "-", *link, source=source)
    output_of(tmp_path / "app")
