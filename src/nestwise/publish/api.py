"""The API reference, written from the library's public names: a page for each, and their index."""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import nestwise
from nestwise.publish import exhibits, report_page  # noqa: F401  (`nw.page` loads these only when called)
from nestwise.publish.imports import exists

INDEX = "api-index.md"  # the page that includes this file gets the entries as its sections
_RESULTS, _HELPERS, _OTHER = "Results", "What studies, reports and pages are made of", "More"
_HEADINGS = {  # by the package that defines a name
    "files": "Data",
    "models": "Models",
    "analysis": "After a fit",
    "tables": "After a fit",
    "planning": "Checking and planning",
    "simulation": "Simulation",
    "studies": "The papers' studies: nw.studies",
    "plot": "Plots: nw.plot",
    "publish": "Writing notebooks: nw.page",
    "reports": "Writing reports: nw.reports",
    "errors": "Errors and warnings",
}
_ORDER = ["Data", "Models", _RESULTS, *_HEADINGS.values(), _HELPERS, _OTHER]
_OF_HELPERS = ("nestwise.studies", "nestwise.simulation.populations", "nestwise.reports", "nestwise.publish")
_INNER = (  # their records get no pages
    "nestwise.design",
    "nestwise.estimators",
    "nestwise.numerics",
    "nestwise.simulation.populations.two_level",
)
_DIRECTIVE = re.compile(r"(?m)^\.\. auto\w+:: (?P<path>nestwise[\w.]*).*(?:\n +:.*)*")  # with its options


def public_names(module: ModuleType = nestwise, prefix: str = "nw") -> Iterator[tuple[str, Any]]:
    """Yield each public name with its value, such as ``nw.lmm``, ``nw.plot.dot`` and ``nw.plot.BLUE``."""
    for name in _exported(module):
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_names(value, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}", value


class Reference:
    """`entries` maps a title to its object: ``nw.lmm`` for a public name, ``Fit`` for a class of results."""

    def __init__(self) -> None:
        public = {title: value for title, value in public_names() if callable(value)}
        self._classes = _loaded_classes()
        entries = public | {kind.__name__: kind for kind in self._result_classes(public.values())}
        titles = sorted(entries, key=lambda title: (_ORDER.index(_heading(title, entries[title])), title))
        self.entries = {title: entries[title] for title in titles}

    def index(self, folder: str) -> str:
        """Return tables of the entries, with links to their pages in the book's `folder`."""
        tables: dict[str, list[str]] = {}
        for title, value in self.entries.items():
            first_paragraph = (inspect.getdoc(value) or "").split("\n\n")[0]
            summary = " ".join(first_paragraph.split()).replace("|", r"\|")
            rows = tables.setdefault(_heading(title, value), ["| Name | Purpose |\n|-|-|\n"])
            rows.append(f"| [`{title}`](/{folder}/{title}.md) | {summary} |\n")
        return "\n".join(f"## {heading}\n\n{''.join(rows)}" for heading, rows in tables.items())

    def page(self, title: str) -> str:
        """Return an entry's page, as MyST."""
        value = self.entries[title]
        if title.startswith("nw."):
            path = f"nestwise.{title.removeprefix('nw.')}"
        else:
            path = f"{value.__module__}.{title}()"  # the brackets hide a constructor that users never call
        if inspect.isclass(value):
            kind = "exception" if issubclass(value, Exception) else "class"
            directive = f".. auto{kind}:: {path}\n   :members:"
            lead, related = "It also has the attributes and methods of", self._parents(value)
        else:
            directive = f".. autofunction:: {path}"
            lead, related = "For what it returns, see", self._returned(value)
        links = [f"[`{name}`]({name}.md)" for name, other in self.entries.items() if other in related]
        note = f"{lead} {', '.join(links)}.\n\n" if links else ""
        return f"# {title}\n\n{note}```{{eval-rst}}\n{directive}\n```\n"

    def mended(self, markdown: str) -> str:
        """Return an edition's page, whose autodoc directives may name what has moved or gone since.

        A class of results is shown from where it is today. Of anything else, the page says that it is gone.
        """

        def mend(directive: re.Match[str]) -> str:
            path = directive["path"]
            if exists(path):
                return directive[0]
            name = path.rpartition(".")[2]
            if name in self.entries:
                return directive[0].replace(path, f"{self.entries[name].__module__}.{name}")
            return f"\n``{name}`` is not in this version of nestwise. The changelog says what replaces it.\n"

        return _DIRECTIVE.sub(mend, markdown)

    def _result_classes(self, public: Iterable[Any]) -> list[type]:
        """Return the other classes that a user can reach from the `public` functions."""
        public = list(public)
        found: list[type] = []
        waiting = [kind for value in public for kind in self._returned_by_any_method(value)]
        waiting += [kind for value in public for kind in self._returned(value)]
        while waiting:
            kind = waiting.pop()
            if kind in found or kind in public:
                continue
            found.append(kind)
            waiting += self._parents(kind)
            waiting += [child for child in self._classes.values() if issubclass(child, kind)]
            waiting += self._returned_by_any_method(kind)
        return found

    def _returned_by_any_method(self, value: Any) -> list[type]:
        if not inspect.isclass(value):
            return []
        methods = [method for name, method in vars(value).items() if not name.startswith("_")]
        return [kind for method in methods for kind in self._returned(method)]

    def _returned(self, function: Any) -> list[type]:
        """Return our classes in a return annotation. It may be text, so they are found by their names."""
        annotation = getattr(function, "__annotations__", {}).get("return", "")
        # A bare name, or the last part of a dotted name that starts with nestwise.
        words = re.findall(r"(?<![\w.])(?:nestwise[\w.]*\.)?(\w+)", str(annotation))
        return [self._classes[word] for word in words if word in self._classes]

    def _parents(self, kind: type) -> list[type]:
        return [parent for parent in kind.__mro__[1:] if parent in self._classes.values()]


def _exported(module: ModuleType) -> list[str]:
    """Return a module's ``__all__``, or else the public functions and classes that it defines."""
    if hasattr(module, "__all__"):
        return module.__all__
    return [name for name, _ in _defined(module)]


def _defined(module: ModuleType) -> Iterator[tuple[str, Any]]:
    for name, value in vars(module).items():
        if getattr(value, "__module__", "") == module.__name__ and not name.startswith("_"):
            yield name, value


def _loaded_classes() -> dict[str, type]:
    """Return the public classes of our modules that have been imported, by name."""
    classes: dict[str, type] = {}
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("nestwise.") and not module_name.startswith(_INNER):
            classes |= {name: value for name, value in _defined(module) if inspect.isclass(value)}
    return classes


def _heading(title: str, value: Any) -> str:
    if title.startswith("nw."):
        package = value.__module__.split(".")[1]
        return _HEADINGS.get(package, _OTHER)
    return _HELPERS if value.__module__.startswith(_OF_HELPERS) else _RESULTS
