"""Running a command's calls to the cloud."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ray_reaper.cli.exits import CommandError, Exit, note_interruption
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.logs import configure_logs
from ray_reaper.cloud.errors import CloudError
from ray_reaper.cloud.tls import check_ca_file
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.large_fleets import tune_interpreter
from ray_reaper.sweep.services import Cloud, connect

_T = TypeVar("_T")


def run(
    endpoints: Endpoints,
    work: Callable[[Cloud], Awaitable[_T]],
    log_format: str = "text",
    level: str = "warning",
) -> _T:
    """Ctrl-C and SIGTERM cancel the work. Unless it catches that, KeyboardInterrupt is raised."""

    def terminate(task: asyncio.Task[Any]) -> None:
        note_interruption(signal.SIGTERM)
        task.cancel()

    async def connected() -> _T:
        # asyncio.run cancels on SIGINT. Do so on SIGTERM too, so that a stopped job reports its deletes.
        if (task := asyncio.current_task()) and threading.current_thread() is threading.main_thread():
            task.get_loop().add_signal_handler(signal.SIGTERM, terminate, task)
        async with connect(endpoints) as cloud:
            return await work(cloud)

    configure_logs(log_format, level)
    tune_interpreter()
    try:
        check_ca_file()  # once, or every call would report the same error
    except CloudError as error:
        raise CommandError(Exit.USAGE, str(error)) from None
    terminal.show_progress("starting")  # Google's clients take seconds to load
    try:
        return asyncio.run(connected())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        terminal.show_progress("")
