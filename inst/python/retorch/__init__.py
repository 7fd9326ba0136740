"""The Python half of the R package retorch. Importing this module does not import torch."""

from retorch import renamed

renamed.install()
