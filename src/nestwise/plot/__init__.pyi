from .theme import COLORS as COLORS
from .theme import themed as themed
