# For type checkers, which find this directory before the installed package. The code is python/__init__.py.
from typing import Any

VARIANTS: tuple[str, ...]
VARIANT: str

def load(kernel: str, variant: str = ...) -> Any: ...
def __getattr__(kernel: str) -> Any: ...
