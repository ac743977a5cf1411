"""The status line that a terminal gets while Kiln compiles."""

import re

PROGRAM = """
import kiln
function, x = kiln.jit(lambda x: kiln.softmax(x + 1, -1)), kiln.ones((4, 8))
for call in ("first", "second"):
    print(call, end=";", flush=True)
    function(x)
"""

# The line is drawn between saving the cursor and restoring it, and erases only what lies to its right.
STATUS_LINE = re.compile(rb"\0337\033\[\?7l(.*?)\033\[K\033\[\?7h\0338")


def test_a_terminal_shows_the_first_calls_progress_and_then_erases_it(python_output):
    shown = python_output(PROGRAM, on_terminal=True)
    lines = STATUS_LINE.findall(shown)
    assert any(line.startswith(b"compiling") for line in lines) and lines[-1] == b""
    assert STATUS_LINE.sub(b"", shown) == b"first;second;" and shown.endswith(b"second;")


def test_a_pipe_and_a_dumb_terminal_show_none(python_output):
    assert python_output(PROGRAM) == b"first;second;"
    assert python_output(PROGRAM, on_terminal=True, TERM="dumb", KILN_CACHE="off") == b"first;second;"
