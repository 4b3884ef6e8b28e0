"""Our study of the stabilised slope, on the paper's grid and on populations with less reliable means."""

from collections.abc import Sequence

from nestwise.estimators.latent.model import COVARIATES
from nestwise.simulation.populations.three_level import three_level_study
from nestwise.simulation.study import Study
from nestwise.studies.contextual.design import Design


def three_models(
    design: Design, cov_type: str = "jackknife", covariates: Sequence[str] = COVARIATES
) -> Study:
    """Return the study of the manifest, the latent and the stabilised model on a `design`'s samples."""
    paper, methods = design.study(), {covariate: (covariate, cov_type) for covariate in covariates}
    return three_level_study(
        paper.name, paper.grid, design.populations(), methods, block_size=paper.block_size
    )
