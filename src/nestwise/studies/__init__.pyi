from . import contextual as contextual
from . import sparse as sparse
from . import twostep as twostep
