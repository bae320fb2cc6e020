from . import analysis as analysis
from . import batch as batch
from . import io as io
from . import metrics as metrics
from . import ops as ops
from . import simulation as simulation
from . import slides as slides
from . import training as training
from .analysis.measurement import measure as measure
from .analysis.summary import summarize as summarize
from .analysis.tracking import track as track
from .api import detect as detect
from .api import estimate as estimate
from .api import segment as segment
from .core.appearance import Appearance as Appearance
from .core.errors import NucsegError as NucsegError
from .core.errors import NucsegWarning as NucsegWarning
from .core.segmentation import Segmentation as Segmentation
from .core.settings import Settings as Settings
from .core.shapes import Shape as Shape
from .metrics import evaluate as evaluate
from .simulation import simulate as simulate
from .training.model import Model as Model
from .training.train import train as train

__version__: str
