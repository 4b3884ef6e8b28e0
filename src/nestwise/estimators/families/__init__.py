"""The distributions of an outcome that is not normal. Nothing outside this folder asks which one it has.

To add one, write a subclass of `Family`, give `densities` its log density, and list it in `FAMILIES`.
"""

from nestwise.errors import choose
from nestwise.estimators.families.base import NO_OWN, Derivatives, Family
from nestwise.estimators.families.binomial import Binomial
from nestwise.estimators.families.counts import NegativeBinomial, Poisson
from nestwise.estimators.families.ordinal import Ordinal

__all__ = ["FAMILIES", "NO_OWN", "STEP_ONE_FAMILIES", "Derivatives", "Family", "choose_family"]

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Binomial, Poisson, NegativeBinomial, Ordinal)
}

_WITH_EACH_LINK = [family(link) for family in FAMILIES.values() for link in family.links]
STEP_ONE_FAMILIES = {family.step_one_name: family for family in _WITH_EACH_LINK}


def choose_family(name: str, link: str | None = None) -> Family:
    """Check the names of a family and of its link, by default its first. It has read no outcome yet."""
    choose("family", name, FAMILIES)
    family = FAMILIES[name]
    if link is None:
        return family(family.links[0])
    choose(f"The link of the family {name!r}", link, family.links)
    return family(link)
