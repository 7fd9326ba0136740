"""Whole numbers that are ids or class labels, where a library's annotations say only "a tensor" or "a dict"."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from retorch.bridge.signatures import wants
from retorch.bridge.signatures.wants import Want
from retorch.rvalues import RNamedList, RVector, as_vector

_LABELS = ("label", "labels", "label_ids")


def for_model(owner: object, name: str, value: object, want: Want) -> Want:
    """A model of transformers decides from the dtype of its first labels what its task is, and keeps to that."""
    config, vector = getattr(owner, "config", None), as_vector(value)
    if not (vector and (want.tensor or vector.is_array) and hasattr(config, "problem_type") and vector.is_whole()):
        return want
    if name == "inputs":
        name = getattr(owner, "main_input_name", name)
    if name == "labels":
        task, kind = getattr(config, "problem_type", None), type(owner).__name__
        has_one_a_row = kind.endswith(("ForSequenceClassification", "ForImageClassification", "ForAudioClassification"))
        is_numeric = task in ("regression", "multi_label_classification") or (
            task is None and has_one_a_row and (getattr(config, "num_labels", 2) == 1 or vector.values.ndim > 1)
        )
        return wants.OPERAND if is_numeric else wants.INDEX
    return wants.INDEX if wants.TOKEN_NAMES.fullmatch(name) else want


def in_records(records: list[Any], names: Iterable[str] = _LABELS) -> list[Any]:
    """Labels are ints if they are whole in every record. A collator takes the type of all from the first."""
    if not records or not all(isinstance(each, RNamedList) and not each.origin for each in records):
        return records
    for name in names:
        found = [as_vector(each.values[each.names.index(name)]) for each in records if name in each.names]
        if found and all(each and each.type == "double" and each.is_whole() for each in found):
            records = [_with_integers(each, name) for each in records]
    return records


def in_example(example: RNamedList) -> Any:
    """A data set's row. Its labels are ints only beside the inputs of transformers, since other losses want floats."""
    vectors = dict(zip(example.names, map(as_vector, example.values), strict=True))
    tokens = {name: each.values.shape for name, each in vectors.items() if each and wants.TOKEN_NAMES.fullmatch(name)}
    names = list(tokens)
    for name in _LABELS if _is_for_transformers(vectors) else ():
        if (labels := vectors.get(name)) and labels.is_scalar:
            # A single `label` waits for in_batch(): a collator would cut the fractions off the others.
            names += [name] if name != "label" else []
        elif labels and (labels.values.shape in tokens.values() or not _marks_classes(labels)):
            names.append(name)
    return in_records([example], names)[0]


def in_batch(rows: list[Any]) -> list[Any]:
    labels = [row.get("label") if type(row) is dict and _is_for_transformers(row) else None for row in rows]
    if all(type(label) is float and label.is_integer() for label in labels):
        return [row | {"label": int(row["label"])} for row in rows]
    return rows


def _marks_classes(labels: RVector) -> bool:
    """Whether it has a 0 or a 1 for each class, as where a row may belong to several."""
    return labels.values.ndim == 1 and set(labels.values.tolist()) <= {0, 1}


def _is_for_transformers(names: Iterable[object]) -> bool:
    return any(name in ("input_ids", "pixel_values", "input_values", "input_features") for name in names)


def _with_integers(record: RNamedList, name: str) -> RNamedList:
    def whole(value: Any) -> Any:
        is_vector = isinstance(value, RVector)
        return replace(value, type="integer64", values=value.values.astype("int64")) if is_vector else int(value)

    pairs = zip(record.names, record.values, strict=True)
    return replace(record, values=[whole(value) if each == name else value for each, value in pairs])
