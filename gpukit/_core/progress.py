"""Progress of long work: a bar, a callback or silence."""

import contextlib
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, TypeVar

Progress: TypeAlias = bool | Callable[[int, int], object] | None
Item = TypeVar("Item")

#: How many steps `reporting` counts for the whole of the work.
STEPS = 1000
#: Work that ends sooner shows no bar unless one is asked for.
QUIET_SECONDS = 2.0
#: The least time between redraws of a bar: on a screen, and in a log that asked for one.
_SCREEN_SECONDS, _LOG_SECONDS = 0.1, 10.0


class _Listener(NamedTuple):
    #: Takes the fraction of the innermost part of the work that is done.
    report: Callable[[float], None]
    #: Whether a `tracked` loop in that part is the whole of it, rather than a detail.
    counted: bool = True


_listener: ContextVar[_Listener | None] = ContextVar("listener", default=None)
_silent = ContextVar("silent", default=False)


def check(progress: Any) -> None:
    """Refuse anything that is no `progress` argument."""
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise TypeError(
            f"progress must be None, True, False or a function f(done, total), got {progress!r}"
        )


@contextlib.contextmanager
def reporting(progress: Progress, title: str) -> Iterator[None]:
    """Show the progress of the loops in this block that go through `tracked`."""
    check(progress)
    progress = False if _silent.get() else progress
    with contextlib.ExitStack() as stack:
        if callable(progress):
            callback = progress
        elif progress or (progress is None and _someone_is_watching()):
            callback = _bar(stack, title, delay=0 if progress else QUIET_SECONDS)
        else:
            yield
            return
        shown = -1

        def listen(fraction: float) -> None:
            nonlocal shown
            if int(fraction * STEPS) > shown:
                shown = int(fraction * STEPS)
                callback(shown, STEPS)

        stack.callback(_listener.reset, _listener.set(_Listener(listen)))
        listen(0.0)
        yield
        listen(1.0)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Report nothing in this block, which is one of many pieces of some larger work."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


def advance(fraction: float) -> None:
    """Say how much of the current work is done, where that is no count of steps."""
    if listener := _listener.get():
        listener.report(fraction)


@contextlib.contextmanager
def part(start: float, stop: float, counted: bool = False) -> Iterator[None]:
    """Count this block as the current work from one fraction of it to another.

    It reports by `advance` or, if `counted`, by the one `tracked` loop that it runs.
    """
    outer = _listener.get()
    inner = outer and _Listener(lambda done: outer.report(start + done * (stop - start)), counted)
    token = _listener.set(inner)
    try:
        yield
    finally:
        _listener.reset(token)
    advance(stop)


def tracked(items: Iterable[Item], count: int) -> Iterable[Item]:
    """`items`, each an equal share of the current work. Tracked loops may nest."""
    outer = _listener.get()
    return items if outer is None or not outer.counted else _shares(items, count, outer)


def _shares(items: Iterable[Item], count: int, outer: _Listener) -> Iterator[Item]:
    index = 0
    inner = _Listener(lambda fraction: outer.report((index + fraction) / count))
    _listener.set(inner)
    try:
        for index, item in enumerate(items):
            yield item
            outer.report((index + 1) / count)
    finally:
        # A loop left by an exception is closed late, perhaps after `reporting` has ended.
        if _listener.get() is inner:
            _listener.set(outer)


def _in_notebook() -> bool:
    """Whether this process is a Jupyter kernel. Having imported one is not enough."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _someone_is_watching() -> bool:
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def _bar(stack: contextlib.ExitStack, title: str, delay: float) -> Callable[[int, int], object]:
    """A callback that opens a bar after `delay`, so that short work leaves no widget behind."""
    bar, due = None, time.monotonic() + delay

    def show(done: int, total: int) -> None:
        nonlocal bar
        if bar is not None:
            bar.update(done - bar.n)
        elif done < total and time.monotonic() >= due:
            bar = stack.enter_context(_open_bar(title, done))

    return show


def _open_bar(title: str, done: int) -> Any:
    from tqdm import TqdmWarning

    # Without ipywidgets, a notebook gets a bar of text and needs no warning about it.
    with warnings.catch_warnings(action="ignore", category=TqdmWarning):
        from tqdm.auto import tqdm

    return tqdm(
        desc=title,
        total=STEPS,
        initial=done,
        leave=False,
        file=sys.stdout if _in_notebook() else sys.stderr,  # a notebook shows stderr as a fault
        mininterval=_SCREEN_SECONDS if _someone_is_watching() else _LOG_SECONDS,
        bar_format="{desc}: {percentage:3.0f}%|{bar}| {remaining} left",
    )
