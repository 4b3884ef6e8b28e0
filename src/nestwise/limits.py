"""The stated limits. Each is far above ordinary use, and is checked before the work starts."""

from nestwise.errors import DataError

FILE_BYTES = 4 * 2**30
DESIGN_COLUMNS = 500
RANDOM_EFFECTS = 8  # in one group of a linear model
GROUPINGS = 20  # in one mixed model
DENSE_EFFECTS = 5_000  # random effects outside the largest grouping and those that it is nested in
QUADRATURE_POINTS = {1: 256, 2: 256, 3: 64}  # for each random effect, by the number of effects
VISITS = 30  # of an unstructured covariance
SPLIT_TERMS = 6
ITEMS = 50  # of all constructs in one model
LATENT_SLOPES = 3  # random slopes of a latent contextual model
ORDERED_CATEGORIES = 120
COUNT = 10**9  # in one row
STEP_ONE_COVARIANCES = 50_000_000  # groups x coefficients x coefficients
LEFT_OUT_UNITS = 10_000  # of a two-step fit, which is refitted without each
LEFT_OUT_GROUPS = 1_000  # of a multilevel step two, likewise
IMPUTATIONS = 1_000  # in one report
MARGINS = 10_000  # combinations of predictors' values, each a pass over the rows
LINES = 12  # in one panel
PANELS = 400  # in one figure
SIMULATED_FITS = 50_000_000  # conditions x methods x replications
PLANNED_DESIGNS = 100_000  # listed one by one; a range is thinned
PLANNED_BINARY_ROWS = 100_000  # in one sample
PLANNED_GROUPS = 50_000  # in one linear sample with three levels
PLANNED_REPS = 200_000


def within(what: str, size: int, limit: int, remedy: str = "") -> None:
    """Refuse a `size` of `what` (a plural noun) that is past its `limit`."""
    if size > limit:
        raise DataError(f"{size:,} {what} are more than the limit of {limit:,}. {remedy}".strip())
