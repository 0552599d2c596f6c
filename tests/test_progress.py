"""Bars show in a terminal and in a notebook, and stay out of logs."""

import io
import sys
from types import SimpleNamespace

import pytest
from kernel import printed, run_cells, shown

import gpukit as gk
from gpukit._core import progress

WIDGET = "application/vnd.jupyter.widget-view+json"
FIT = "fit = gk.RBFInterpolator([[0], [1], [2]], [1, 2, 4], progress={})"
#: From here on, all work counts as long.
IMPATIENT = "gk._core.progress.QUIET_SECONDS = 0; "


class Terminal(io.StringIO):
    def isatty(self):
        return True


def work(wanted, steps=3):
    with progress.reporting(wanted, "working"):
        for _ in progress.tracked(range(steps), steps):
            pass


@pytest.fixture
def long_work(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)


@pytest.mark.usefixtures("long_work")
@pytest.mark.parametrize(
    ("stream", "wanted", "drawn"),
    [
        (Terminal, None, True),
        (Terminal, False, False),
        (io.StringIO, None, False),
        (io.StringIO, True, True),
    ],
)
def test_who_gets_a_bar(monkeypatch, capsys, stream, wanted, drawn):
    monkeypatch.setattr(sys, "stderr", stream())
    work(wanted)
    assert "working:" in sys.stderr.getvalue() if drawn else not sys.stderr.getvalue()
    assert not capsys.readouterr().out


def test_a_bar_opens_late_at_the_work_done_so_far(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress.reporting(None, "working"):
        progress.advance(0.2)
        assert not sys.stderr.getvalue()
        clock.now = progress.QUIET_SECONDS
        progress.advance(0.4)
        assert "working:  40%" in sys.stderr.getvalue()


def test_a_log_that_asks_for_a_bar_is_not_flooded(monkeypatch, capsys):
    import tqdm.std

    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(tqdm.std, "time", lambda: clock.now)
    with progress.reporting(True, "working"):
        for clock.now in progress.tracked(range(60), 60):  # a minute, in seconds
            pass
    assert 2 <= capsys.readouterr().err.count("working:") <= 7


@pytest.mark.usefixtures("long_work")
def test_importing_the_kernel_makes_no_notebook(capsys):
    pytest.importorskip("ipykernel.ipkernel")
    work(None)
    assert capsys.readouterr() == ("", "")


@pytest.mark.usefixtures("long_work")
def test_a_process_without_stderr(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert gk.RBFInterpolator([[0], [1], [2]], [1, 2, 4]).residual < 1e-12


def test_a_notebook_gets_a_widget(tmp_path):
    pytest.importorskip("ipywidgets")
    _, short, asked, long, refused = run_cells(
        tmp_path,
        f"import gpukit as gk; {FIT.format(False)}",  # loads whatever is slow to load
        FIT.format(None),
        FIT.format(True),
        IMPATIENT + FIT.format(None),
        FIT.format(False),
    )
    assert short == refused == []
    for outputs in (asked, long):
        assert len(shown(outputs, WIDGET)) == len(outputs) == 1
        assert "fitting" in shown(outputs, "text/plain")[0]


def test_a_notebook_without_widgets_gets_text_and_no_warning(tmp_path):
    _, outputs = run_cells(
        tmp_path,
        "import sys; sys.modules['ipywidgets'] = None; import gpukit as gk",
        IMPATIENT + FIT.format(None),
    )
    assert "fitting:" in printed(outputs, "stdout")
    assert not printed(outputs, "stderr")
