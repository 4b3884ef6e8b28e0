"""A formula for other software, which its parser cannot misread.

A formula of columns and ``C(column)`` is passed on as it is. Of any other, each column of the design matrix
becomes a column of the data, and the formula is their sum.
"""

import keyword
import re
from typing import Any

from nestwise.design.build import ModelFrame
from nestwise.design.matrices import Matrix, variables
from nestwise.design.rank import dependencies

_STAND_IN = re.compile(r"nw_\d+_")


class PlainFormula:
    """A design's formula in plain names. `columns` holds those that were made for it, on the sorted rows."""

    def __init__(self, design: ModelFrame) -> None:
        self.columns: dict[str, Any] = {}
        self._design = design
        self._meanings: dict[str, str] = {}
        formula, frame = design.formula, design.frame

        outcome = formula.outcome.strip("`")
        if formula.counts:
            self._outcome = formula.outcome
        elif outcome in frame and frame[outcome].dtype.kind != "b":
            self._outcome = self._name(outcome, frame[outcome].array)
        else:
            self._outcome = self._stand_in(outcome, design.outcome_values())
        effects = [design.code(term.effects) for term in formula.random]
        self._as_written = not self.columns and self._is_plain([design.fixed, *effects])
        if self._as_written:
            return
        self._fixed = self._names(design.fixed)
        self._random = []
        for term, matrix in zip(formula.random, effects, strict=True):
            groups = ":".join(self._name(name, frame[name].array) for name in term.groups)
            self._random.append(f"({_sum(self._names(matrix))} {'|' if term.correlated else '||'} {groups})")

    def text(self, rows: slice) -> str:
        """Return the formula for one unit's `rows`, without the made columns that it cannot identify."""
        if self._as_written:
            return self._design.formula.text
        determined = dict(dependencies(self._design.fixed.values[rows]))
        fixed = [name for j, name in enumerate(self._fixed) if j not in determined]
        offsets = [f"offset({text})" for text in self._design.formula.offsets]
        return f"{self._outcome} ~ {' + '.join([_sum(fixed), *offsets, *self._random])}"

    def own_name(self, name: str) -> str:
        """Return nestwise's name for a coefficient of a fit of `text`."""
        return _STAND_IN.sub(lambda found: self._meanings.get(found[0], found[0]), name)

    def _is_plain(self, matrices: list[Matrix]) -> bool:
        """Tell whether other software makes the same `matrices` of the formula, with the same names."""
        formula, frame = self._design.formula, self._design.frame
        if re.search(r"[`^%]", formula.text) or any(m.computed or m.empty_cells for m in matrices):
            return False
        texts = [formula.fixed, *(term.effects for term in formula.random)]
        names = [name for text in texts for name in variables(text)]
        return all(_is_readable(name) and frame[name].dtype.kind != "b" for name in names)

    def _names(self, matrix: Matrix) -> list[str]:
        names = []
        for name, values in zip(matrix.names, matrix.values.T, strict=True):
            if name == "Intercept":
                names.append("1")
            elif name in matrix.numeric:
                names.append(self._name(name, values))
            else:
                names.append(self._stand_in(name, values))
        return names

    def _name(self, name: str, values: Any) -> str:
        """Return the name of a column of the data if any parser can read it, and else a stand-in."""
        return name if name in self._design.frame and _is_readable(name) else self._stand_in(name, values)

    def _stand_in(self, meaning: str, values: Any) -> str:
        name = f"nw_{len(self.columns)}_"
        self.columns[name], self._meanings[name] = values, meaning
        return name


def _is_readable(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _sum(names: list[str]) -> str:
    return " + ".join(names if "1" in names else ["0", *names])
