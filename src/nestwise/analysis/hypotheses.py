"""Contrasts of a fit's coefficients, and joint tests."""

import re
from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints
from scipy import linalg, special

from nestwise.analysis.protocol import Fitted
from nestwise.design.products import term_factors
from nestwise.errors import UsageError, caution, listing, suggestion
from nestwise.estimators.parameters import positions, product_label
from nestwise.inference.coefficients import inference
from nestwise.inference.joint import reference, wald
from nestwise.inference.rubin import Rubin
from nestwise.numerics.arrays import Floats

_COLUMNS = ["statistic", "df", "df_resid", "p_value"]


def contrast(fit: Fitted, texts: str | Sequence[str], alpha: float = 0.05) -> pd.DataFrame:
    """Estimate linear combinations of the coefficients, in the columns of `tidy`.

    The errors and degrees of freedom are of the fit's own `cov_type`. Write coefficients as in `params`,
    with or without backticks. ``"a = b"`` estimates ``a - b``,
    and ``"a = b = c"`` both ``a - c`` and ``b - c``.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.lmm("mAch ~ cses * meanses + (1 + cses | school)", nw.datasets.load("hsb82"))
    >>> fit.contrast("cses + 0.5 * `cses:meanses`")["estimate"].round(1).to_list()
    [2.3]
    """
    labels, matrix, targets = _read(fit, texts)
    estimates = pd.Series(_apply(fit, matrix) - targets, labels)
    return inference(estimates, np.sqrt(fit.uncertainty.variances(matrix)), fit.uncertainty.df(matrix), alpha)


def test(fit: Fitted, texts: str | Sequence[str]) -> pd.Series:
    """Test several equations at once: ``statistic`` (F), ``df``, ``df_resid`` and ``p_value``.

    The equations are written as in `contrast`, and a term of the formula, such as a categorical predictor,
    stands for all its coefficients being zero. With z tests `df_resid` is infinite, and `df` times the
    statistic is Wald's chi-square.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.lmm("mAch ~ cses * meanses + (1 + cses | school)", nw.datasets.load("hsb82"))
    >>> int(fit.test("meanses = 0, `cses:meanses` = 0")["df"])
    2
    """
    _, matrix, targets = _read(fit, texts, term_columns(fit))
    lengths = np.linalg.norm(matrix, axis=1)
    unit, scaled = matrix / lengths[:, None], targets / lengths
    kept = np.sort(linalg.qr(unit.T, pivoting=True)[2][: np.linalg.matrix_rank(unit)])
    if not np.allclose(unit @ np.linalg.lstsq(unit, scaled)[0], scaled):
        raise UsageError(f"The equations {texts!r} contradict each other.")
    return pd.Series(joint_test(fit, matrix[kept], targets[kept]), _COLUMNS)


def test_terms(fit: Fitted) -> pd.DataFrame:
    """Test, for each term of the formula, that all its coefficients are zero, in the columns of `test`.

    A term that is also in an interaction is tested where the other predictor is zero, or at its base.
    """
    identity, rows = np.eye(len(fit.params)), {}
    empty = fit.design.fixed.empty_cells
    confounded = fit.params.index.isin(empty.confounded if empty else ())
    for term, own in term_columns(fit).items():
        rows[term] = (np.nan,) * 4 if confounded[own].any() else joint_test(fit, identity[own], 0.0)
    if lost := [term for term, own in term_columns(fit).items() if confounded[own].any()]:
        caution(f"The test of {listing(lost)} is not estimable: {fit.gaps()}.")
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), _COLUMNS, dtype=float)


def term_columns(fit: Fitted) -> dict[str, list[int]]:
    """Return the positions of each term's coefficients, but for the intercept."""
    terms = [term for term in term_factors(fit.design.formula.fixed) if term]
    found: dict[tuple[str, ...], list[int]] = {term: [] for term in terms}
    for j in positions(fit.estimate.parameters, "coefficient"):
        factors = {variable.name for variable in fit.estimate.parameters[j].variables[0]}
        # An interaction without its main effects has columns that stand in for them.
        owners = [term for term in terms if factors and factors <= set(term)]
        if owners:
            found[min(owners, key=len)].append(j)
    return {":".join(term): own for term, own in found.items() if own}


def joint_test(fit: Fitted, matrix: Floats, targets: Floats | float) -> tuple[float, ...]:
    """Test that `matrix` (q, p) times the coefficients is `targets`. Returns the columns of `test`."""
    gaps, q, uncertainty = _apply(fit, matrix) - targets, len(matrix), fit.uncertainty
    if q > 1 and isinstance(uncertainty.df, Rubin):
        statistic, df = uncertainty.df.test(matrix, gaps)
    elif np.isnan(statistic := wald(uncertainty.of(matrix), gaps)):
        df = np.nan
    else:
        factor, df = reference(uncertainty, matrix)
        statistic *= factor
    return (
        statistic,
        q,
        df,
        special.chdtrc(q, q * statistic) if df > 1e12 else special.fdtrc(q, df, statistic),
    )


def _apply(fit: Fitted, matrix: Floats) -> Floats:
    """Multiply the coefficients. One that is undefined spoils only the contrasts that need it."""
    coef = fit.params.to_numpy()
    return np.where(matrix[:, np.isnan(coef)].any(axis=1), np.nan, matrix @ np.nan_to_num(coef))


def _read(
    fit: Fitted, texts: str | Sequence[str], terms: dict[str, list[int]] | None = None
) -> tuple[list[str], Floats, Floats]:
    """Return the label, the row of multipliers and the right-hand side of each equation."""
    listed = [texts] if isinstance(texts, str) or not np.iterable(texts) else list(texts)
    if not listed or not all(isinstance(text, str) and text.strip() for text in listed):
        raise UsageError(f"Write a contrast as text, such as '{fit.params.index[-1]} = 0'; got {texts!r}.")
    names = list(dict.fromkeys([*fit.params.index, *(terms or ())]))
    numbers = _other_spellings(fit, names) | {name: j for j, name in enumerate(names)}
    known = "|".join(map(re.escape, sorted(numbers, key=len, reverse=True)))
    pattern = re.compile(rf"`({known})`|(?<![\w.:`])({known})(?![\w.:\[(`])")
    p, labels, rows = len(fit.params), [], []
    for text in listed:
        # A name may hold commas, signs and brackets, so its number stands in for it while the text is cut up.
        hidden = pattern.sub(lambda match: f"`\0{numbers[match[1] or match[2]]}`", text)
        equations = _split_equations(hidden)
        for equation in equations:
            label = re.sub(r"`\0(\d+)`", lambda match: names[int(match[1])], equation).strip()
            term = re.sub(r"\s*=+\s*0$", "", label)
            if terms and term in terms and term not in fit.params:
                rows += list(np.eye(p + 1)[terms[term]])
            else:
                rows.append(_equation(equation, label, names[:p]))
            labels.append(label if len(equations) > 1 else text)
    table = np.array(rows)
    return labels, table[:, :-1], table[:, -1]


def _other_spellings(fit: Fitted, names: list[str]) -> dict[str, int]:
    """Return the place among `names` of each interaction, under every order of up to four factors."""
    spellings: dict[str, int] = {}
    for term in term_factors(fit.design.formula.fixed):
        if 1 < len(term) <= 4 and ":".join(term) in names:
            spellings |= dict.fromkeys(map(":".join, permutations(term)), names.index(":".join(term)))
    for j in positions(fit.estimate.parameters, "coefficient"):
        product = fit.estimate.parameters[j].variables[0]
        if 1 < len(product) <= 4:
            spellings |= dict.fromkeys(map(product_label, permutations(product)), j)
    return spellings


def _split_equations(hidden: str) -> list[str]:
    """Cut a text at its commas, and a chain such as ``a = b = 0`` into ``a = 0`` and ``b = 0``."""
    equations: list[str] = []
    for part in filter(str.strip, re.split(r",(?![^\[]*\])", hidden)):
        *sides, last = (side.strip() for side in re.split(r"==?", part))
        equations += [f"{side} = {last}" for side in sides] if len(sides) > 1 else [part]
    return equations or [hidden]


def _equation(hidden: str, label: str, names: list[str]) -> Floats:
    """Read one equation, in which the coefficient j is written as a quoted NUL and j."""
    rest = re.sub(r"`\0\d+`|(?<![\w.])[\d.]+(e[-+]?\d+)?(?![\w.])", " ", hidden)
    if word := re.search(r"`([^`]*)`|([^\s=+*/()-]+)", rest):
        unknown = word[1] or word[2]
        raise UsageError(
            f"{unknown!r} is not a coefficient of this fit, which has {listing(names, 12)}."
            f"{suggestion(unknown, names)}"
        )
    plain = re.sub(r"[\d.]+e[-+]?\d+", lambda match: np.format_float_positional(float(match[0])), hidden)
    plain = re.sub(r"([-+])\s*-", lambda match: "+" if match[1] == "-" else "-", plain)  # as in a + -0.5 * b
    try:
        found = LinearConstraints.from_spec(plain.replace("==", "="), [f"\0{j}" for j in range(len(names))])
        row = np.append(found.constraint_matrix[0], found.constraint_values[0]).astype(float)
    except (FormulaicError, RuntimeError, KeyError, IndexError, TypeError, ValueError, ZeroDivisionError):
        raise UsageError(
            f"Cannot read {label!r}. Write a sum of coefficients times numbers, as in 'a - 0.5 * b = 1'."
        ) from None
    if not row[:-1].any():
        raise UsageError(f"{label!r} does not depend on any coefficient.")
    return row
