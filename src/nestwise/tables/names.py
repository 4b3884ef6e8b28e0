"""The names of coefficients and variances, as a reader of a paper expects them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from nestwise.analysis.protocol import Fitted
from nestwise.design.build import ModelFrame
from nestwise.estimators.parameters import (
    Parameter,
    Parameters,
    Product,
    Variable,
    coefficients,
    product_label,
)

ROWS = "rows"  # in ``attrs["units"]``, the key of what a row is, beside those of the group columns
_LONGEST = 60  # characters of a file's label; a longer one is a survey's question, and no name
_OWN_NAMES = {"sigma2": "Variance between units", "dispersion": "Dispersion"}
_OF_RESIDUALS = {
    "variance": "Residual variance ({})",
    "covariance": "Residual covariance ({})",
    "autocorrelation": "Residual autocorrelation, one unit of {} apart",
    "variance slope": "Log residual variance: slope of {}",
}


def joined(words: Sequence[str]) -> str:
    """Write a list as a sentence does: a, b and c."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def bare(factor: str) -> str:
    """Return a factor of a formula without the marks that only a formula needs, such as ``C()``."""
    inner = re.sub(r"^C\((`[^`]*`|[^,()]*)(,.*)?\)$|^I\((.*)\)$", lambda match: match[1] or match[3], factor)
    return inner.replace("`", "")


class Names:
    """Spells the `parameters` of a model on `design`. `labels` replace the names of columns or parameters.

    Other columns get the words of the data's ``attrs["labels"]``, and groups those of ``attrs["units"]``.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.pooled("mAch ~ ses * C(sector)", nw.datasets.load("hsb82"))
    >>> Names.of(fit, {"ses": "Status"}).term(fit.params.index[-1])
    'Status × sector: Catholic'
    >>> Names.of(fit).term("ses"), Names.of(fit).units()
    ('Socio-economic status', 'pupils')
    """

    def __init__(
        self, design: ModelFrame, labels: Mapping[str, str] | None = None, parameters: Parameters = ()
    ) -> None:
        self._design, self._titles = design, _titles(design)
        self._units = {name: str(word) for name, word in design.frame.attrs.get("units", {}).items()}
        self._labels = self._titles | dict(labels or {})
        self._parameters = {own.label: own for own in (*coefficients(design.fixed.products), *parameters)}

    @classmethod
    def of(cls, fit: Fitted, labels: Mapping[str, str] | None = None) -> "Names":
        """Return the names of all of a fit's parameters."""
        return cls(fit.design, labels, fit.estimate.parameters)

    @property
    def known(self) -> list[str]:
        """The labels that `term` can spell."""
        return list(self._parameters)

    @property
    def variables(self) -> list[str]:
        """The columns in use, other than those of the groups."""
        groups = {name for level in self._design.levels for name in level.keys}
        return [name for name in self._design.frame if name not in groups]

    @property
    def levels(self) -> list[str]:
        """The names of the levels, outermost first."""
        return [level.name for level in self._design.levels]

    def term(self, label: str) -> str:
        """Spell the parameter with this `label`. One that the model lacks stays as it is."""
        if label in self._parameters:
            return self.parameter(self._parameters[label])
        return self.heading(self._labels.get(label, label))

    def heading(self, text: str) -> str:
        """Give a text a capital, if it starts with a word of the data's labels or units."""
        words = (*self._titles.values(), *self._units.values())
        return text[0].upper() + text[1:] if text.startswith(words) and text.split()[0].islower() else text

    def phrase(self, factor: str) -> str:
        """Spell a variable inside a sentence: in quotation marks, unless its label reads as running text."""
        text = self.variable(factor)
        return text if text in self._titles.values() and text[0].islower() else f"“{text}”"

    def units(self, level: str | None = None) -> str:
        """Return the plural for the groups of a `level`, or without one for the rows."""
        if level is None:
            return self._units.get(ROWS, ROWS)
        return self._unit(level) or f"groups of “{self.level(level)}”"

    def parameter(self, parameter: Parameter) -> str:
        """Spell a row of the table of parameters."""
        return self.heading(self._parameter(parameter))

    def _parameter(self, parameter: Parameter) -> str:
        if parameter.label in self._labels:
            return self._labels[parameter.label]
        if parameter.name is not None:
            return _OWN_NAMES.get(parameter.name) or re.sub(r"^cut(?=\d+$)", "Cut point ", parameter.name)
        if parameter.role == "coefficient":
            term = self.product(parameter.variables[0])
            if parameter.outcome is None:
                return term
            outcome = self.variable(parameter.outcome)
            return f"{outcome} on {term}" if parameter.variables[0] else f"{term} of {outcome}"
        if parameter.is_residual:
            return "Residual variance"
        is_effect = parameter.level is not None and not parameter.of_predictors
        what = " and ".join(
            self._effect(own) if is_effect or not own else self.product(own) for own in parameter.variables
        )
        if parameter.of_residuals:
            return _OF_RESIDUALS[parameter.role].format(what)
        if parameter.level is None or parameter.of_predictors:
            return f"{parameter.role.capitalize()} of {what}"
        return f"{parameter.role.capitalize()} of {what} ({self.level(parameter.level)})"

    def product(self, product: Product) -> str:
        """Spell a column of the design."""
        label = product_label(product)
        return self._labels.get(label) or " × ".join(map(self._column, product)) or label

    def variable(self, factor: str) -> str:
        """Spell a factor, an outcome or a grouping."""
        plain = re.sub(r" *\*\* *", "^", bare(factor))
        if label := self._labels.get(factor) or self._labels.get(plain):
            return label
        if plain not in self._design.frame:  # it is computed, as log(income) is
            plain = re.sub(
                r"(?<![\w'\".])[^\W\d][\w.]*+(?!\()", lambda word: self._titles.get(word[0], word[0]), plain
            )
        return re.sub(r"\^2$", "²", plain)

    def level(self, name: str) -> str:
        """Spell a level. ``a:b`` is "b in a" if a is a level and b is none, and else the cells "a × b"."""
        if unit := self._unit(name):
            return unit
        columns = name.split(":")
        if name in self._labels or name in self._design.frame or len(columns) == 1:
            return self.variable(name)
        others = [level.name for level in self._design.levels if level.name != name]
        parts = [other for other in others if set(other.split(":")) < set(columns)]
        outer = max(parts, key=lambda other: other.count(":"), default="")
        if not outer or any(not set(part.split(":")) <= set(outer.split(":")) for part in parts):
            return " × ".join(map(self.level, columns))
        own = [self.variable(column) for column in columns if column not in outer.split(":")]
        return f"{' × '.join(own)} in {self.level(outer)}"

    def part(self, part: int) -> str:
        """Say where a split term's part 1, 2 or 3 varies: within or between which groups."""
        level = self._design.levels[-max(part - 1, 1)]
        groups = self._unit(level.name) or self.variable(list(level.keys)[-1])
        return f"within {groups}" if part == 1 else f"between {groups}"

    def base(self, factor: str) -> str | None:
        """Return the category against which a factor's others are set, if it has one."""
        variables = {variable for product in self._design.fixed.products for variable in product}
        others = {variable.column for variable in variables if variable.name == factor and variable.contrast}
        if not others or bare(factor) not in self._design.frame:
            return None
        left = {str(value) for value in self._design.frame[bare(factor)].unique()} - others
        return left.pop() if len(left) == 1 else None

    def bases(self) -> dict[str, str]:
        """Return the `base` of each factor that has one."""
        factors = dict.fromkeys(variable.name for own in self._design.fixed.products for variable in own)
        found = {self.variable(factor): self.base(factor) for factor in factors}
        return {factor: base for factor, base in found.items() if base is not None}

    def _effect(self, product: Product) -> str:
        """Spell a random effect. The slope of a split term is always that of its lowest part."""
        if len(product) == 1 and product[0].part == 1 and not product[0].residual:
            return f"the slope of {self.product((product[0]._replace(part=0),))}"
        return self.product(product) if product else "intercept"

    def _unit(self, level: str) -> str | None:
        """Return the data's word for a level's groups, unless `labels` rename it or it is made of cells."""
        *outer, own = [level] if level in self._design.frame else level.split(":")
        if any(self._labels.get(name) != self._titles.get(name) for name in (level, own)):
            return None
        is_cells = any(own in (other.name, *list(other.keys)[:-1]) for other in self._design.levels)
        return None if outer and is_cells else self._units.get(own)

    def _column(self, variable: Variable) -> str:
        name = self.variable(variable.name)
        if variable.column is not None:
            name += f": {variable.column}"
        if variable.residual:
            name = f"the residual of {name}"
        return f"{name} ({self.part(variable.part)})" if variable.part else name


def _titles(design: ModelFrame) -> dict[str, str]:
    """Return the data's labels that can serve as names. Columns that share one keep their own name too."""
    given = {name: " ".join(str(text).split()) for name, text in design.frame.attrs.get("labels", {}).items()}
    titles = {name: text for name, text in given.items() if 0 < len(text) <= _LONGEST}
    uses = Counter(titles.get(name, name) for name in design.frame)
    return {name: text if uses[text] < 2 else f"{text} ({name})" for name, text in titles.items()}
