"""JSON Schemas from annotations, and values checked against them.

An annotation is read once into a `Shape`. The published schema and the checks both come from it, so they agree.
msgspec takes the first try wherever it would do exactly the same; `conform` decides whatever it refuses.
"""

from .conform import InvalidValue
from .form import Form
from .output import Output
from .signature import Signature

__all__ = ["Form", "InvalidValue", "Output", "Signature"]
