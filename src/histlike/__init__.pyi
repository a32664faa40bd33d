from .errors import FitError as FitError
from .errors import HistlikeError as HistlikeError
from .errors import WorkspaceError as WorkspaceError
from .infer.cls import CLsResult as CLsResult
from .infer.cls import cls as cls
from .infer.fit import FitResult as FitResult
from .infer.fit import fit as fit
from .infer.limit import LimitResult as LimitResult
from .infer.limit import limit as limit
from .infer.significance import SignificanceResult as SignificanceResult
from .infer.significance import significance as significance
from .model.model import Model as Model
from .present.tabulate import table as table
from .workspace.document import Workspace as Workspace
from .workspace.document import load as load
from .workspace.summary import inspect as inspect
from .workspace.summary import validate as validate

__version__: str
