"""The refusal of data in which a coefficient is infinite."""

from nestwise.design.matrices import Matrix
from nestwise.design.outcomes import Response
from nestwise.errors import DataError, listing
from nestwise.estimators.single_level.glm import separating_columns


def refuse_separation(fixed: Matrix, response: Response) -> None:
    """Raise an error that names the terms that predict the outcome perfectly, if there are any."""
    constant = [j for j, name in enumerate(fixed.names) if name == "Intercept"]
    found = separating_columns(response.family, fixed.values, response.y, response.offset, constant)
    if not found:
        return
    terms = listing([fixed.names[j] for j in found])
    verb = "predicts" if len(found) == 1 else "together predict"
    raise DataError(
        f"{terms} {verb} {response.family.wording.separated} perfectly in some or all rows (separation), "
        "so a coefficient is infinite. Remove a term, merge sparse categories, or leave out the rows that it "
        "predicts."
    )
