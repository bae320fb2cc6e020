from .options import Options as Options
from .options import command_line as command_line
from .result import InputResult as InputResult
from .result import Progress as Progress
from .result import RunResult as RunResult
from .runner import run as run
from .store.saved import SavedRun as SavedRun
