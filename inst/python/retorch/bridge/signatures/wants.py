"""What a parameter accepts, which decides what an R value becomes."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields, replace
from functools import cache


@dataclass(frozen=True)
class Want:
    integer: bool = False
    real: bool = False
    leans_integer: bool = False  # both are legal, and a whole number should be the int
    boolean: bool = False
    text: bool = False
    tensor: bool = False
    device: bool = False
    dtype: bool = False
    path: bool = False
    other: bool = False  # also some type that R has no literal for
    open: bool = False  # nothing is known
    item: Want | None = None  # a sequence of these is legal
    as_tuple: bool = False
    mapping: bool = False  # a dict is legal
    int_keys: bool = False  # and its keys may be ints
    entry: Want | None = None  # and its values are these
    optional: bool = True  # None may be legal. Where it is not, NULL is c(), the empty sequence
    # Special treatment. For a tensor: index, classes, operand, data or ndarray. For a container: verbatim (numbers keep
    # their type), stored (and nothing may be lost) or weights (every entry is a tensor). For a function: hook, or
    # ndarray_results if its arrays are to stay arrays.
    role: str = ""

    def __or__(self, other: Want) -> Want:
        merged = {f.name: getattr(self, f.name) or getattr(other, f.name) for f in fields(self)}
        merged["optional"] = self.optional and other.optional
        if self.item and other.item:
            merged["item"] = self.item | other.item
        if self.entry and other.entry:
            merged["entry"] = self.entry | other.entry
        return Want(**merged)

    @property
    def number(self) -> bool:
        return self.integer or self.real

    @property
    def holds_text(self) -> bool:
        return self.text or (self.item is not None and self.item.holds_text)


def sequence(item: Want, as_tuple: bool = False) -> Want:
    return Want(item=item, as_tuple=as_tuple)


INT = Want(integer=True)
FLOAT = Want(real=True)
NUMBER = INT | FLOAT
WHOLE_IS_INT = replace(NUMBER, leans_integer=True)
BOOL = Want(boolean=True)
TEXT = Want(text=True)
TENSOR = Want(tensor=True)
DEVICE = Want(device=True)
DTYPE = Want(dtype=True)
PATH = Want(path=True, text=True)
OTHER = Want(other=True)
OPEN = Want(open=True)
SHAPE = sequence(INT, as_tuple=True)
INT_OR_SHAPE = INT | SHAPE
INDEX = Want(tensor=True, role="index")
CLASSES = Want(tensor=True, role="classes")
OPERAND = Want(tensor=True, role="operand")
DATA = Want(tensor=True, role="data")
NDARRAY = Want(tensor=True, role="ndarray")
VERBATIM = Want(open=True, real=True, role="verbatim")

# What a tokenizer gives: sequences of ints, however short.
TOKEN_NAMES = re.compile(r".*_ids|(.*_)?attention_mask|special_tokens_mask|(start|end)_positions")
# Python code writes these as tuples, and the other counts as lists.
_SHAPE_NAMES = re.compile(
    r"(.*_)?(sizes?|shapes?|dims?\d?|axis|axes|strides?|padding|dilation|idx|index|reps|repeats)|argnums|newshape"
)
_COUNT_NAMES = re.compile(
    r"(.*_)?(features|channels|layers|heads|groups|length|len|steps|epochs?|iters?|indices|ids?|seed|count|workers|"
    r"rank|ndims)|(n|num)_.*|n|k|ndim|nhead"
)
_TO_INT_NAMES = re.compile(r".*(2|_to_)(id|ids|idx|index|int)|stoi|vocab")
_FROM_INT_NAMES = re.compile(r"(id|ids|idx|index|int)(2|_to_).*|itos")
_REAL_NAMES = re.compile(
    r"(.*_)?(lrs?|rate|eps|epsilon|momentum|decay|dropout|temperature|alpha|betas?|gamma|sigma|scale|std|mean|loc|"
    r"tol|atol|rtol|p|probs?|ratio|threshold|margin|penalty|smoothing|weights?|values?|val|data|norm|factor)|"
    r"x\d?|y|z|v|obj|item"
)
_PATH_NAMES = re.compile(r"(.*_)?(path|file|dir|directory|folder)|f|filename|filepath|fname|root")


@cache
def by_name(name: str) -> Want:
    """The best guess for a parameter of which only the name is known."""
    if name in ("device", "map_location"):
        return DEVICE | OPEN
    if name in ("dtype", "torch_dtype", "out_dtype"):
        return DTYPE | OPEN
    if name == "hook":
        return replace(OPEN, role="hook")
    if name == "loader":
        return replace(OPEN, role="ndarray_results")
    if name in ("state_dict", "state"):
        return VERBATIM
    if _PATH_NAMES.fullmatch(name):
        return PATH | OPEN
    if _TO_INT_NAMES.fullmatch(name):
        return WHOLE_IS_INT | OPEN | Want(mapping=True, entry=WHOLE_IS_INT | OPEN)
    if _FROM_INT_NAMES.fullmatch(name):
        return WHOLE_IS_INT | OPEN | Want(mapping=True, int_keys=True)
    if name in ("batch_shape", "event_shape", "sample_shape"):
        return SHAPE | OTHER
    if name in ("class_or_tuple", "classinfo"):
        return sequence(OTHER, as_tuple=True) | OPEN
    if name.endswith("_ids"):
        return WHOLE_IS_INT | sequence(WHOLE_IS_INT | sequence(WHOLE_IS_INT) | OPEN) | OPEN
    if (is_shape := _SHAPE_NAMES.fullmatch(name)) or _COUNT_NAMES.fullmatch(name):
        return WHOLE_IS_INT | sequence(WHOLE_IS_INT, as_tuple=bool(is_shape)) | OPEN
    if _REAL_NAMES.fullmatch(name):
        return FLOAT | OPEN
    # In Python's own text `3` is an int, and an int serves nearly wherever a float does.
    return WHOLE_IS_INT | OPEN
