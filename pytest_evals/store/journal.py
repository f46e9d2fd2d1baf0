"""A run in progress: a header line, then one line for each thing that must outlive a kill."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec

from pytest_evals.errors import StoreError
from pytest_evals.store.files import decode_run
from pytest_evals.store.records import CaseResult, Inputs, Run

if sys.platform == "win32":
    import msvcrt

    def _try_lock(descriptor: int, *, shared: bool) -> None:
        # Locked bytes cannot be read on Windows, so lock one that the file never reaches.
        os.lseek(descriptor, 2**40, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _try_lock(descriptor: int, *, shared: bool) -> None:
        if shared:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        else:
            # The writer waits, as a reader holds its lock only for an instant.
            fcntl.flock(descriptor, fcntl.LOCK_EX)


class Line(msgspec.Struct, omit_defaults=True, gc=False):
    """One record after the header. Exactly one field is set."""

    case: CaseResult | None = None
    # See `EvalResult.unfinished`.
    unfinished: CaseResult | None = msgspec.field(default=None, name="spare")
    inputs: Inputs | None = None
    # The message about two modules that share a name.
    module_clash: str | None = None


class Journal:
    """Appends results unbuffered, so that killing the process loses none.

    The header is the run as it begins, with all the results that it takes over from a resumed
    run. A run exists only once that line is whole, so a resume that dies while it writes them
    leaves the resumed run as the latest.

    The file has a folder of its own, and both are removed if the header cannot be written. It
    stays locked while it is open, which is how others know that the run is alive.
    """

    def __init__(self, path: Path, header: Run) -> None:
        self.path = path
        self._file = path.open("xb", buffering=0)
        self._encode = msgspec.json.Encoder().encode
        self._torn = False
        try:
            _try_lock(self._file.fileno(), shared=False)
            self._file.seek(0)
            self._write(self._encode(header))
            if header.resumed_from:
                self.sync()
        except BaseException:
            self._file.close()
            path.unlink()
            path.parent.rmdir()
            raise

    def append(self, line: Line) -> None:
        self._write(self._encode(line))

    def _write(self, record: bytes) -> None:
        rest = record + b"\n"
        if self._torn:
            # The last write failed half-way, so this record needs a line of its own.
            rest = b"\n" + rest
        self._torn = True
        while (written := self._file.write(rest)) < len(rest):
            rest = rest[written:]
        self._torn = False

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def is_in_progress(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            _try_lock(file.fileno(), shared=True)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


def has_header(path: Path) -> bool:
    """False for a run that is starting this instant, or that died as it started."""
    try:
        with path.open("rb") as file:
            return file.readline().endswith(b"\n")
    except OSError as error:
        # A journal that cannot be read is reported when it is opened, not passed over.
        return not isinstance(error, FileNotFoundError | NotADirectoryError)


def by_id(records: Iterable[CaseResult]) -> dict[str, list[CaseResult]]:
    found: dict[str, list[CaseResult]] = {}
    for record in records:
        found.setdefault(record.id, []).append(record)
    return found


def read_journal(path: Path) -> Run:
    """The run so far, not yet concluded. A damaged line costs only its own result."""
    decode = msgspec.json.Decoder(Line).decode
    damaged = 0
    try:
        with path.open("rb") as file:
            run = decode_run(file.readline(), path)
            latest: dict[str, dict[str, CaseResult]] = {result.key: {} for result in run.evals}
            unfinished = {result.key: by_id(result.unfinished) for result in run.evals}
            for text in file:
                try:
                    line = decode(text)
                    if case := line.case:
                        latest[case.eval][case.id] = case
                        if case.was_run:
                            unfinished[case.eval].pop(case.id, None)
                    if record := line.unfinished:
                        unfinished[record.eval].setdefault(record.id, []).append(record)
                    if line.inputs:
                        run.add_inputs(line.inputs)
                    if line.module_clash:
                        run.has_module_clash = True
                        run.problems.append(line.module_clash)
                except (msgspec.DecodeError, UnicodeDecodeError, KeyError):
                    if text.strip():
                        damaged += 1
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from None
    for result in run.evals:
        result.cases = list(latest[result.key].values())
        result.unfinished = [one for case in unfinished[result.key].values() for one in case]
    if is_in_progress(path):
        run.problems.append("The run is still in progress.")
    else:
        run.problems.append("The run was cut off.")
    if damaged:
        run.problems.append(f"{damaged} half-written or damaged record(s) could not be read.")
    return run
