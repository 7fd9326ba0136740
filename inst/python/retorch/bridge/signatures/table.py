"""What schemas, annotations and defaults do not tell about PyTorch's parameters."""

from __future__ import annotations

import re

from retorch.bridge.signatures.overloads import Overload
from retorch.bridge.signatures.wants import (
    BOOL,
    CLASSES,
    DATA,
    DEVICE,
    DTYPE,
    FLOAT,
    INDEX,
    INT,
    INT_OR_SHAPE,
    NDARRAY,
    NUMBER,
    OPEN,
    OPERAND,
    OTHER,
    PATH,
    SHAPE,
    TENSOR,
    TEXT,
    WHOLE_IS_INT,
    Want,
    sequence,
)


def _takes(rest: Want | None = None, /, **parameters: Want) -> list[Overload]:
    return [Overload(list(parameters.items()), rest=("...", rest) if rest else None)]


_FROM_DATA = _takes(data=DATA, dtype=DTYPE, device=DEVICE)
_TO = _takes(DEVICE | DTYPE | BOOL | OTHER)
_COMPRESSED = _takes(compressed_indices=INDEX, plain_indices=INDEX, values=TENSOR, size=SHAPE)
_RECURRENT = {"input_size": INT, "hidden_size": INT, "num_layers": INT}
_GATED = _takes(**_RECURRENT, bias=BOOL, batch_first=BOOL, dropout=FLOAT, bidirectional=BOOL, proj_size=INT)
_KEY = INT | sequence(INT | OTHER | INDEX, as_tuple=True) | INDEX | OTHER

TAKES_TENSORS = _takes(TENSOR)
LEGACY_CONSTRUCTOR = _takes(INT | DATA)
OPERATOR = _takes(other=NUMBER | TENSOR)

# Whole signatures, for callees that are bound by hand or that take *args.
SIGNATURES: dict[str, list[Overload]] = {
    "tensor": _FROM_DATA,
    "as_tensor": _FROM_DATA,
    "asarray": _takes(obj=DATA),
    "from_numpy": _takes(ndarray=NDARRAY),
    "arange": _takes(WHOLE_IS_INT, start=WHOLE_IS_INT, end=WHOLE_IS_INT, step=WHOLE_IS_INT),
    "sparse_coo_tensor": _takes(indices=INDEX, values=TENSOR, size=SHAPE),
    **{f"sparse_{layout}_tensor": _COMPRESSED for layout in ("compressed", "csr", "csc", "bsr", "bsc")},
    "Size": _takes(sizes=SHAPE),
    "Generator": _takes(device=DEVICE),
    "finfo": _takes(type=DTYPE),
    "iinfo": _takes(type=DTYPE),
    "set_default_dtype": _takes(d=DTYPE),
    "einsum": _takes(TENSOR, equation=TEXT) + _takes(TENSOR | sequence(WHOLE_IS_INT | OPEN)),
    "broadcast_shapes": _takes(SHAPE),
    "Parameter": _takes(data=TENSOR),
    "Buffer": _takes(data=TENSOR),
    "LSTM": _GATED,
    "GRU": _GATED,
    "RNN": _takes(**_RECURRENT, nonlinearity=TEXT, bias=BOOL, batch_first=BOOL, dropout=FLOAT),
    "Module.to": _TO,
    "PackedSequence.to": _TO,
    "Tensor.to": _TO,
    "Tensor.cuda": _takes(device=DEVICE),
    "Tensor.type": _takes(dtype=DTYPE | TEXT),
    "Tensor.new": LEGACY_CONSTRUCTOR,
    "Tensor.new_tensor": _FROM_DATA,
    "Tensor.size": _takes(dim=INT),
    "Tensor.stride": _takes(dim=INT),
    "Tensor.__getitem__": _takes(key=_KEY),
    "Tensor.__setitem__": _takes(key=_KEY, value=NUMBER | TENSOR),
}

_TENSORS = TENSOR | sequence(TENSOR, as_tuple=True)
_LENGTHS = INDEX | sequence(INT)

# Single parameters: a pattern for the callee's name, one for the parameter's, and what it takes.
_PARAMETERS = [
    (re.compile(callee), re.compile(parameter), want)
    for callee, parameter, want in [
        (r"save", r"obj", Want(open=True, real=True, role="stored")),
        (r"save|load", r"f", PATH | OTHER),
        (r"load", r"map_location", DEVICE | OTHER),
        (r"random_split", r"lengths", sequence(WHOLE_IS_INT)),
        (r".*Sampler|Subset", r"indices", sequence(INT) | OTHER),
        (r"pack_padded_sequence", r"lengths", sequence(INT) | OTHER),
        (r"(Embedding(Bag)?\.forward|embedding(_bag)?|one_hot|bincount)", r"input|offsets", INDEX),
        (r"(.*CrossEntropy|NLL|MultiMargin|MultiLabelMargin)Loss\.forward|cross_entropy", r"target", CLASSES),
        (r"nll_loss.*|multi(label)?_margin_loss", r"target", CLASSES),
        (r"CTCLoss\.forward|ctc_loss", r"targets", INDEX),
        (r"CTCLoss\.forward|ctc_loss", r".*_lengths", _LENGTHS),
        (r"(Tensor\.)?split", r"split_size.*", INT_OR_SHAPE),
        (r"(Tensor\.)?norm", r"p", FLOAT | TEXT),
        (r"tensordot", r"dims", INT | sequence(INT | SHAPE) | OTHER),
        (r".*\.r?sample", r"sample_shape", SHAPE),
        (r"(Tensor\.)?backward|grad", r"gradient|grad_tensors|grad_outputs", _TENSORS),
        (r"Module\.register_(buffer|parameter)", r"tensor", TENSOR),
        (r"Module\.load_state_dict", r"state_dict", Want(open=True, role="weights")),
        (r"jvp|vjp|hvp|vhp|jacobian|hessian|linearize|gradcheck|grad", r"primals|tangents|inputs|v", _TENSORS),
        (r".*\.(log_prob|cdf|icdf)", r"value", OPERAND),
        (r"DataLoader", r"sampler", sequence(INT | sequence(INT)) | OTHER),
        (r"DataLoader", r"batch_sampler", sequence(sequence(INT)) | OTHER),
        (r"functional_call", r"args", TENSOR | sequence(WHOLE_IS_INT | TENSOR | OPEN, as_tuple=True)),
        (r"vmap", r"(in|out)_dims", INT_OR_SHAPE),
        (r"Upsample.*|interpolate|upsample.*", r"size", INT_OR_SHAPE),
        (r"interpolate|upsample.*", r"scale_factor", FLOAT | sequence(FLOAT)),
        (r"std|var", r"correction", NUMBER),
        (r"MultiheadAttention", r"embed_dim|num_heads|[kv]dim", INT),
        (r"LayerNorm|RMSNorm", r"normalized_shape", INT_OR_SHAPE),
        (r"Unflatten", r"unflattened_size", SHAPE),
        (r"LPPool.*|lp_pool.*", r"norm_type", FLOAT),
    ]
]

_INDEX_NAMES = re.compile(r"index|indices|.*_indices|indices_or_sections|tensor_indices_or_sections|offsets|repeats")
_OPERAND_NAMES = re.compile(
    r"input|other|target|mat\d?|vec\d?|weight|bias|tensors|tensor[12]|batch[12]|src|source|end|A|B|"
    r"(test_)?elements|values|sorted_sequence|boundaries"
)


def parameter(callee: str, name: str) -> Want | None:
    for callees, names, want in _PARAMETERS:
        if callees.fullmatch(callee) and names.fullmatch(name):
            return want
    return None


def tensor_role(callee: str, name: str) -> str:
    """What R data should become for one of PyTorch's own tensor parameters."""
    known = parameter(callee, name)
    if known and known.tensor:
        return known.role
    if _INDEX_NAMES.fullmatch(name):
        return INDEX.role
    return OPERAND.role if _OPERAND_NAMES.fullmatch(name) else ""
