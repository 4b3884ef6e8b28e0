"""The logistic function in plain arithmetic, so that loops over it vectorise."""

from nestwise.numerics.compile import kernel

# Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract", "arcp", "nsz"}
inlined = kernel(fastmath=REORDER, forceinline=True)

WIDEST = 200.0


@inlined
def vector_exp(x: float) -> float:
    """Return exp(x) as a Taylor polynomial of x / 256, squared eight times.

    A call of the C library's exp would keep the compiler from working on several quadrature points
    at once. The relative error is below 1e-12 for |x| < 25; x is clamped to [-200, 200].
    """
    if x > WIDEST:
        x = WIDEST
    if x < -WIDEST:
        x = -WIDEST
    x *= 1 / 256
    square = x * x
    low = 1 + x + square * (1 / 2 + x * (1 / 6))
    high = 1 / 24 + x * (1 / 120) + square * (1 / 720 + x * (1 / 5040) + square * (1 / 40320))
    value = low + square * square * high
    for _ in range(8):
        value *= value
    return value


@inlined
def probabilities(logit: float) -> tuple[float, float]:
    """Return p = 1 / (1 + exp(-logit)) and 1 - p, each to full relative precision."""
    odds_against = vector_exp(-logit)
    hit = 1 / (1 + odds_against)
    return hit, odds_against * hit
