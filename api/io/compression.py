"""Opens text files through the codec that their last suffix names."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from coiterate.planner.errors import FormatError

# A name and a module for each suffix. Some builds of Python lack the last two modules.
CODECS = {".gz": ("gzip", "gzip"), ".bz2": ("bzip2", "bz2"), ".xz": ("xz", "lzma")}


@contextmanager
def opened_as_text(path: Path, suffix: str) -> Iterator[TextIO]:
    """Open a file for reading, and report a damaged compressed stream as a FormatError."""
    name, module = CODECS.get(suffix, ("", "io"))
    codec = import_module(module)
    try:
        # Comments may be in any encoding; a replaced character in a number is refused by line.
        with codec.open(path, "rt", encoding="utf-8-sig", errors="replace") as stream:
            yield stream
    except (OSError, EOFError, getattr(codec, "LZMAError", zlib.error)) as error:
        if not suffix or getattr(error, "errno", None):  # the system's, not the codec's
            raise
        raise FormatError(f"not a whole {name} file: {error}") from error


def compressing(file: BinaryIO, suffix: str) -> AbstractContextManager[Any]:
    """Wrap a file for writing. The same bytes in always give the same bytes out."""
    if suffix == ".gz":
        return gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
    return import_module(CODECS[suffix][1]).open(file, "wb") if suffix else nullcontext(file)
