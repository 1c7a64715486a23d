"""The entry points of the three commands: process set-up, exit codes and error reporting."""

import gc
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from fastlin.exceptions import InputError, escape_control_characters

PROGRAM_MODULES = {
    "fastlin": "fastlin.cli.commands",
    "fastlin-train": "fastlin.cli.liblinear.train",
    "fastlin-predict": "fastlin.cli.liblinear.predict",
}
# argparse exits with 2 for invalid arguments.
EXIT_SUCCESS = 0
EXIT_FAILURE = 1
EXIT_INTERRUPTED = 130  # 128 + SIGINT
EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE
GC_THRESHOLD = 200_000  # at the default, garbage collection takes a tenth of the start-up time
RESERVED_STACK_SLOTS = 2**14  # 128 KiB, which CPython rounds up to a chunk of 256 KiB


def run_fastlin() -> NoReturn:
    _run_process("fastlin")


def run_train() -> NoReturn:
    _run_process("fastlin-train")


def run_predict() -> NoReturn:
    _run_process("fastlin-predict")


def run(program: str, arguments: Sequence[str]) -> int:
    """Run a key of `PROGRAM_MODULES` in this process, print its warnings and errors, and return its exit code."""

    def print_message(severity: str, message: object) -> None:
        lines = [escape_control_characters(line) for line in str(message).split("\n")]
        print(f"{program}: {severity}: " + "\n".join(lines), file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message("warning", message)
            try:
                importlib.import_module(PROGRAM_MODULES[program]).main(arguments)
            finally:
                sys.stdout.flush()
    except SystemExit as exit_request:
        return int(exit_request.code or EXIT_SUCCESS)
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except OSError as error:
        print_message("error", f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError as error:
        print_message("error", f"Out of memory. {error}")
    except InputError as error:
        if program != "fastlin" and error.parameter == "format":  # LIBLINEAR's commands have no --format.
            error.set_hint("This command reads only svmlight files. For a table, use the command fastlin.")
        print_message("error", error.format_message(_get_option_name))
    except (ValueError, TypeError, ImportError) as error:
        print_message("error", error)
    else:
        return EXIT_SUCCESS
    return EXIT_FAILURE


def _get_option_name(parameter: str) -> str:
    """Return the command-line option that corresponds to a Python parameter."""
    if parameter == "quotes":
        return "--no-quotes"
    return "--" + parameter.replace("_", "-")


class _PandasImportBlocker:
    """A meta path finder that hides pandas. PyArrow would import it, which takes longer than most commands."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("pandas is disabled in fastlin's commands.", name=name)


def _run_process(program: str) -> NoReturn:
    """Configure the process for a fast start-up and a clean shutdown, run `program`, and exit."""
    # fastlin calls BLAS on one thread at a time, so BLAS need not start its thread pool.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    gc.set_threshold(GC_THRESHOLD)
    sys.meta_path.insert(0, _PandasImportBlocker())
    _convert_termination_signals()
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    _reserve_frame_stack()
    exit_code = run(program, sys.argv[1:])
    sys.stderr.flush()
    os._exit(exit_code)  # all files are closed, so interpreter finalisation would only take time


def _reserve_frame_stack() -> None:
    """Enlarge the frame of `run`, so that CPython allocates one chunk that also holds the frames of its callees.

    CPython allocates frames in chunks of 16 KiB, and frees a chunk as soon as it is empty. If a loop's calls cross the
    end of a chunk, each one maps and unmaps memory. At some call depths, importing SciPy then takes 50 ms longer.
    """
    run.__code__ = run.__code__.replace(co_stacksize=RESERVED_STACK_SLOTS)


def _convert_termination_signals() -> None:
    """Make SIGTERM and SIGHUP raise `KeyboardInterrupt`, so that incomplete files and caches are removed."""
    signal_numbers = [signal.SIGTERM]
    if sys.platform != "win32":
        signal_numbers.append(signal.SIGHUP)
    for signal_number in signal_numbers:
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # a signal that is ignored, as under nohup, stays so
            signal.signal(signal_number, signal.default_int_handler)
