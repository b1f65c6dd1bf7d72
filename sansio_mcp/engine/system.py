"""The core's only contact with the outside. The clock and randomness can be replaced, as `clock=` and `random=`."""

from os import getpid as process_id
from os import urandom as random
from time import time as clock

__all__ = ["clock", "process_id", "random"]
