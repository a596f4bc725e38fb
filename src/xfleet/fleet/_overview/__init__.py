"""The numbers behind a run's pictures: worked out once, and small whatever the size of the run."""

from xfleet.fleet._overview._model import Lane, OpRow, Overview, Timeline
from xfleet.fleet._overview._table import OVERVIEWS, load_overviews
