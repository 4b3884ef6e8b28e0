from .design import SEED as SEED
from .design import Design as Design
from .moderation import ModerationDesign as ModerationDesign
from .sampling import SamplingDesign as SamplingDesign
from .stabilised import three_models as three_models
