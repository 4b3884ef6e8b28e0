"""How titles, summaries, tables, reports and errors speak of an outcome's distribution."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Wording:
    """A family's words. The defaults are those of a normal outcome, and an empty text means "none".

    Attributes
    ----------
    title : str
        What stands before "regression" or "model", such as ``ordinal probit``.
    distribution : str
        The same without the link, such as ``binomial``.
    ratio : str
        What an exponentiated coefficient is a ratio of: ``odds`` or ``rate``.
    link : str
        What a coefficient is a difference in, as in "the probit of", unless that is the outcome itself.
    scale : str
        The scale of the variances, such as ``latent scale``, unless it is the outcome's own.
    icc_scale : str
        The same for the ICC, with any qualification.
    subject : function
        From the outcome's quoted name to what a coefficient raises, such as ``a higher 'y'``.
    coding : str
        How the outcome was coded, if there was a choice, such as ``the event is yes``.
    plural : str
        What its values are, as in "the counts vary more than the model allows".
    separated : str
        What a term predicts perfectly when its coefficient is infinite.
    instead_of_absorbing : str
        The advice if parameters of its own keep the family from absorbing groups.
    """

    title: str = "linear"
    distribution: str = "normal"
    ratio: str = ""
    link: str = ""
    scale: str = ""
    icc_scale: str = ""
    subject: Callable[[str], str] = str
    coding: str = ""
    plural: str = "outcomes"
    separated: str = "the outcome"
    instead_of_absorbing: str = "Use nw.glmm."


GAUSSIAN = Wording()
