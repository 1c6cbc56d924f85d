import io
import sys

from cluster.display import Lines, display
from pipelines.training.status import Status


def test_a_log_gets_a_line_at_each_start_and_end_and_every_ten_seconds():
    stream, now = io.StringIO(), [0]
    lines = Lines(stream, lambda: now[0])
    for now[0] in range(1, 26):
        lines(Status("relax", now[0], 25, "h 0.5"))
    lines(Status("search"))
    assert [line.split()[:3] for line in stream.getvalue().splitlines()] == [
        ["0:01", "relax", "1/25"],
        ["0:11", "relax", "11/25"],
        ["0:21", "relax", "21/25"],
        ["0:25", "relax", "25/25"],
        ["0:25", "search"],
    ]


def test_a_terminal_gets_bars(monkeypatch):
    terminal = io.StringIO()
    monkeypatch.setattr(terminal, "isatty", lambda: True)
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with display() as watch:
        watch(Status("relax", 1200, 2400, "[bold]h"))
    assert all(text in terminal.getvalue() for text in ("relax", "━", "1,200/2,400", "[bold]h"))
