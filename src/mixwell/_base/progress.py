"""The progress bar that `verbose` turns on."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

type ReportProgress = Callable[[float], None]

_SILENT: AbstractContextManager[ReportProgress] = nullcontext(lambda value: None)


def track_progress(
    verbose: int, title: str, objective_name: str, update_interval: int = 1
) -> AbstractContextManager[ReportProgress]:
    """Return a context manager that yields a callback, which takes the objective's value after each iteration."""
    return _show_progress_bar(title, objective_name, update_interval) if verbose else _SILENT


@contextmanager
def _show_progress_bar(title: str, objective_name: str, update_interval: int) -> Iterator[ReportProgress]:
    from tqdm.auto import tqdm

    with tqdm(desc=title, unit=" iterations", miniters=update_interval) as bar:

        def report_progress(value: float) -> None:
            bar.set_postfix_str(f"{objective_name} {value:.8g}", refresh=False)
            bar.update()

        yield report_progress
