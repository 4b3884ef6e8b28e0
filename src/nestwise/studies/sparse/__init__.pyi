from .design import SEED as SEED
from .design import sparse_study as sparse_study
from .population import Population as Population
