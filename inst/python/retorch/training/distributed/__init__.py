"""Several processes that train one model. Importing this package does not import torch."""

from retorch import renamed

__getattr__ = renamed.finder(__name__)
