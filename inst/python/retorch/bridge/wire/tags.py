"""The tags of the packets that cross between R and Python. CONTRIBUTING.md says what each one carries."""


class Argument:
    """The "kind" of a dict that R/bridge-encode.R writes and packets.py reads."""

    VECTOR = "vector"
    NAMED = "named"
    LIVE = "live"
    FRAME = "frame"
    SPARSE = "sparse"
    FUNCTION = "function"
    MODULE = "module"
    OBJECT = "object"
    OTHER = "other"


class Reply:
    """The first item of a tuple that results.py and the dispatcher write and R/bridge-decode.R reads."""

    VECTOR = "vector"
    LIST = "list"
    NAMED = "named"
    LIVE = "live"
    PAIRS = "pairs"
    OBJECT = "object"
    REFERENCE = "reference"
    MODULE = "module"
    INTEGER64 = "integer64"
    TENSORS = "tensors"
    ORDER = "order"
    WITH_NA = "with_na"
    METHOD = "method"
    R_METHOD = "r_method"
    R_VALUE = "r_value"
    R_LIST = "r_list"
    KEEP = "keep"
    CONSTANT = "constant"
    WARNED = "warned"
    NOTICED = "noticed"
    PRINTED = "printed"
    ERROR = "error"
    CONDITION = "condition"


class Outcome:
    """The "status" of what an R function gives back, from R/bridge-callback.R to callbacks.py."""

    VALUE = "value"
    CONDITION = "condition"
    INTERRUPT = "interrupt"
