"""Digests of source code, on which the caches of kernels and simulations are keyed."""

import ast
import hashlib
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_STARTED = time.time()


def source_files(modules: Iterable[str]) -> dict[str, Path]:
    """Find the files of `modules` and of all that they import, by module name.

    This package and the user's own modules are followed; other installed packages are not.
    """
    found: dict[str, Path] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        if name in found or (path := _file(name)) is None:
            continue
        found[name] = path
        if name in ("nestwise", "nestwise.plot"):  # lazy exports: any module below can be reached
            below = (file.relative_to(_PACKAGE).with_suffix("") for file in path.parent.rglob("*.py"))
            waiting += [".".join(("nestwise", *file.parts)) for file in below]
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        waiting += _imports(path.read_bytes(), package)
    return dict(sorted(found.items()))


def source_digest(modules: Iterable[str]) -> str:
    """Digest the source of `modules` and of all that they import."""
    digest = hashlib.sha256()
    for name, path in source_files(modules).items():
        digest.update(name.encode() + path.read_bytes())
    return digest.hexdigest()[:20]


def edited_since_start(modules: Iterable[str]) -> bool:
    """Tell whether a file on disk may differ from the code that this process has loaded."""
    return any(_STARTED < path.stat().st_mtime < time.time() for path in source_files(modules).values())


def is_users_module(name: str) -> bool:
    """Tell whether a loaded module is a user's file: not the running script, this package or an install."""
    if name == "__main__" or name.partition(".")[0] == "nestwise":
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    installed = file.startswith(_INSTALLED) or {"site-packages", "dist-packages"} & set(Path(file).parts)
    return file.endswith(".py") and not installed and Path(file).is_file()


def _file(name: str) -> Path | None:
    """Return the source of a module of this package or of the user, and None for any other name."""
    top, *rest = name.split(".")
    if top == "nestwise":
        stem = _PACKAGE.joinpath(*rest)
        candidates = (stem / "__init__.py", stem.with_suffix(".py"))
        return next((path for path in candidates if path.is_file()), None)
    return Path(str(sys.modules[name].__file__)) if is_users_module(name) else None


@cache
def _imports(source: bytes, package: str) -> tuple[str, ...]:
    """Name the modules that the `source` of a module in `package` imports, also inside functions."""
    names: list[str] = []
    for node in _statements(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = package.rsplit(".", node.level - 1)[0] if node.level else None
            module = ".".join(filter(None, (parent, node.module)))
            for alias in node.names:
                submodule = f"{module}.{alias.name}"
                names.append(submodule if _file(submodule) else module)
    return tuple(names)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Walk as `ast.walk` does, but not into expressions, which are most of a file and import nothing."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)
