"""The first call of `torch.compile` in a new process, which has no compiler on its path."""

PROGRAM = """
import logging, shutil, torch, kiln.pytorch

assert not any(map(shutil.which, ["cc", "c++", "g++", "clang++", "nvcc"]))
logging.basicConfig(filename={log!r}, filemode="w", format="%(name)s: %(message)s")
logging.getLogger("kiln").setLevel(logging.INFO)
with torch.device({device!r}):
    model = torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.GELU(), torch.nn.LayerNorm(96))
    x = torch.randn(40, 64)
compiled = torch.compile(model, backend=kiln.pytorch.backend, options=dict(fallback=False))
print("before", flush=True)
y = compiled(x)
y.sum().backward()
print("after", flush=True)
torch.testing.assert_close(y, model(x), rtol=1e-4, atol=1e-4)
"""


def test_a_terminal_shows_progress(python_output, tmp_path, device):
    program = PROGRAM.format(log=str(tmp_path / "log"), device=device)
    shown = python_output(program, on_terminal=True, KILN_TUNING="off")
    assert shown.index(b"before") < shown.index(b"compiling a function") < shown.index(b"after")


def test_a_pipe_shows_no_progress_and_a_second_process_compiles_nothing(python_output, tmp_path, device):
    log, logs = tmp_path / "log", []
    for _ in range(2):
        shown = python_output(PROGRAM.format(log=str(log), device=device), KILN_TUNING="on")
        assert b"after" in shown and b"compiling" not in shown and b"\033" not in shown
        logs.append(log.read_text())
    assert "kiln: compiled" in logs[0]
    assert "kiln: compiled" not in logs[1] and "kiln: tuned" not in logs[1]
