from .study import SEED as SEED
from .study import correlated_study as correlated_study
from .study import twostep_study as twostep_study
from .survey import synthetic_survey as synthetic_survey
