"""Writing into a folder that may hold the user's files. Every writer goes through ``OwnFiles``.

connfit replaces or deletes a file only if it can show that it wrote it. The proof is a manifest in
the folder's hidden ``.connfit``, which lists the SHA-256 digest of everything written under each
name. A line is added before its file appears, and none is ever changed, so neither a kill nor a
second writer can leave one of connfit's files unlisted. A file that has been edited since no longer
has a listed digest, and is the user's.

    .connfit/SUBJECT.sha256    the manifest of one subject's files, such as the run's
    .connfit/SUBJECT.partial/  files that are being written, and will replace those together
    .connfit/SUBJECT.whole/    the same once they are complete, until all are in their places
"""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from connfit.errors import InputError

PRIVATE = ".connfit"
_MANIFEST_LINE = re.compile(r"([0-9a-f]{64})  (.+)")
_MOST_NAMED = 5


class OwnFiles:
    """The files that connfit keeps on one subject in one folder.

    A file's name is its path within the folder, with forward slashes.

    Args:
        subject: a word, such as ``run`` or ``compare``, that names the manifest.
        elsewhere: how the user can send the files to another folder, for the refusal's message.
    """

    def __init__(self, folder: Path, subject: str, elsewhere: str = "") -> None:
        self.folder = folder
        self._remedy = f"Choose another folder{f' with {elsewhere}' if elsewhere else ''}"
        self._manifest = folder / PRIVATE / f"{subject}.sha256"
        self._partial = self._manifest.with_suffix(".partial")
        self._whole = self._manifest.with_suffix(".whole")

    def check(self, names: Iterable[str]) -> None:
        """Raise InputError unless these names can be written without loss. Nothing is changed."""
        listed = self.listed()
        obstacles = set()
        for name in names:
            path = self.folder / name
            if os.path.lexists(path) and not _has_digest(path, listed.get(name, ())):
                obstacles.add(path)
            obstacles.update(p for p in path.parents if os.path.lexists(p) and not p.is_dir())
        if not obstacles:
            return
        shown = ", ".join(sorted(map(os.path.relpath, obstacles))[:_MOST_NAMED])
        if len(obstacles) > _MOST_NAMED:
            shown += f" and {len(obstacles) - _MOST_NAMED} more"
        them = "it" if len(obstacles) == 1 else "them"
        raise InputError(
            f"This would replace {shown}, and connfit cannot show that it wrote {them} as "
            f"{'it is' if len(obstacles) == 1 else 'they are'} now. {self._remedy}, or move "
            f"{them} away."
        )

    def write(self, contents: Mapping[str, bytes]) -> list[Path]:
        """Write each file whole, or raise InputError and write none. Return their paths."""
        self.check(contents)
        self._list({name: hashlib.sha256(data).hexdigest() for name, data in contents.items()})
        for name, data in contents.items():
            write_atomically(self.folder / name, data)
        return [self.folder / name for name in contents]

    def listed(self) -> dict[str, set[str]]:
        """For each name that has been written, the digests of all its versions."""
        digests: dict[str, set[str]] = {}
        with suppress(FileNotFoundError, NotADirectoryError):
            for line in self._manifest.read_text("utf-8", errors="replace").splitlines():
                entry = _MANIFEST_LINE.fullmatch(line)
                if entry and is_inside(entry[2]):
                    digests.setdefault(entry[2], set()).add(entry[1])
        return digests

    def unchanged(self) -> list[str]:
        """The names of the files that are still as connfit wrote them."""
        listed = self.listed()
        return [name for name in listed if _has_digest(self.folder / name, listed[name])]

    def adopt(self, names: Iterable[str]) -> None:
        """List existing files as connfit's, which is right once a copy of them is safe."""
        self._list({name: _digest(self.folder / name) for name in names})

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of these files that are connfit's, and the folders that this empties."""
        listed = self.listed()
        for name in names:
            if _has_digest(self.folder / name, listed.get(name, ())):
                (self.folder / name).unlink()
                with suppress(OSError):
                    for parent in Path(name).parents[:-1]:
                        (self.folder / parent).rmdir()

    def clear(self) -> None:
        """Delete all the files that are connfit's, and then the manifest."""
        self.remove(self.listed())
        self._manifest.unlink(missing_ok=True)

    # Files that only make sense together, as a run's do, are replaced together.

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty folder in which to write all the subject's files, before ``swap_in``."""
        waiting = f"Waiting for another process that is writing in {self.folder}."
        with locked(self._manifest.with_suffix(".lock"), waiting):
            self.finish_swap()
            shutil.rmtree(self._partial, ignore_errors=True)
            self._partial.mkdir(parents=True)
            try:
                yield self._partial
            finally:
                shutil.rmtree(self._partial, ignore_errors=True)

    def swap_in(self) -> None:
        """Replace the subject's files by the staged ones.

        One rename decides. Before it the old files count, and after it the new ones do, which
        ``readable`` finds even if the process is killed before they are all in their places.
        """
        self.check(files_below(self._partial))
        try:
            self._partial.rename(self._whole)
            self.finish_swap()
        except KeyboardInterrupt:
            self.finish_swap()
            raise

    def finish_swap(self) -> None:
        """Put the files of a swap that has been decided in their places. It can be repeated."""
        if not self._whole.is_dir():
            return
        names = files_below(self._whole)
        self.check(names)
        self._list({name: _digest(self._whole / name) for name in names})
        self.remove(self.listed().keys() - names)
        for name in names:
            link_or_copy(self._whole / name, self.folder / name)
        self._whole.rename(self._partial)
        shutil.rmtree(self._partial)

    def readable(self) -> Path:
        """The folder in which the subject's files are complete."""
        return self._whole if self._whole.is_dir() else self.folder

    def _list(self, digests: Mapping[str, str]) -> None:
        listed = self.listed()
        lines = [f"{x}  {name}\n" for name, x in digests.items() if x not in listed.get(name, ())]
        if lines:
            self._manifest.parent.mkdir(parents=True, exist_ok=True)
            with self._manifest.open("a", encoding="utf-8") as manifest:
                # The first line break ends any line that a full disk has cut short.
                manifest.write("\n" + "".join(lines))


def write_atomically(path: Path, content: bytes) -> None:
    """Write a spare file and rename it, so that a reader never finds half of the content.

    This replaces whatever is there. Where that could be the user's, use ``OwnFiles.write``.
    """
    _replace(path, lambda spare: spare.write_bytes(content))


def link_or_copy(source: Path, target: Path) -> None:
    """Give a file a second name, or a copy where the file system cannot. It replaces ``target``."""

    def create(spare: Path) -> None:
        try:
            os.link(source, spare)
        except OSError:
            shutil.copyfile(source, spare)

    _replace(target, create)


def files_below(folder: Path) -> list[str]:
    """The names of the files at any depth in a folder, but for hidden ones."""
    names = []
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        paths = (Path(parent, name) for name in files if not name.startswith("."))
        names += [path.relative_to(folder).as_posix() for path in paths]
    return sorted(names)


def is_inside(name: str) -> bool:
    """Whether a name that was read from a file stays within its folder."""
    return not Path(name).anchor and ".." not in Path(name).parts


@contextmanager
def locked(path: Path, waiting: str) -> Iterator[None]:
    """Let one process at a time hold the lock file ``path``. The lock ends with its process."""
    lock = FileLock(path)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock.acquire(timeout=1))
        except Timeout:
            print(waiting, file=sys.stderr, flush=True)
            stack.enter_context(lock.acquire())
        except (NotImplementedError, OSError):
            # Some clusters' file systems have no locks.
            pass
        yield


def _replace(path: Path, create: Callable[[Path], object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    spare = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        create(spare)
        spare.replace(path)
    finally:
        spare.unlink(missing_ok=True)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _has_digest(path: Path, digests: Iterable[str]) -> bool:
    """connfit writes no symbolic links, so one is the user's whatever it points to."""
    return bool(digests) and path.is_file() and not path.is_symlink() and _digest(path) in digests
