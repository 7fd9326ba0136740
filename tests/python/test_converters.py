"""Properties of the converters and of R's indexing, with NumPy in column-major order as the reference."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from retorch.bridge.wire import results
from retorch.conditions import RetorchError
from retorch.rvalues import NA_INTEGER, RVector
from retorch.tensors import indexing, to_r
from retorch.tensors.from_r import Place, to_tensor

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHAPES = arrays.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=4)
ELEMENTS = {
    "double": (np.float64, st.floats()),
    "complex": (np.complex128, st.complex_numbers()),
    "integer": (np.int32, st.integers(NA_INTEGER + 1, 2**31 - 1)),
    "integer64": (np.int64, st.integers(-(2**63) + 1, 2**63 - 1)),
    "logical": (np.bool_, st.booleans()),
    "raw": (np.uint8, st.integers(0, 255)),
}
EXACT = Place(torch.device("cpu"), torch.float64)


def as_r_sends(r_type, values):
    values = np.asfortranarray(values)
    values.flags.writeable = False
    return RVector(r_type, values, is_array=True)


@st.composite
def r_arrays(draw, types=tuple(ELEMENTS), shapes=SHAPES):
    r_type = draw(st.sampled_from(types))
    dtype, elements = ELEMENTS[r_type]
    return as_r_sends(r_type, draw(arrays.arrays(dtype, shapes, elements=elements)))


@given(r_arrays())
def test_a_round_trip_loses_nothing(vector):
    tensor = to_tensor(vector, "x", EXACT)
    back = to_r.array(tensor)
    back = back.bits.view(np.int64) if isinstance(back, to_r.Integer64) else back
    assert tensor.is_contiguous()
    assert not np.shares_memory(tensor.numpy(), vector.values)
    assert back.shape == vector.values.shape
    np.testing.assert_equal(back.tolist(), vector.values.tolist())


@given(r_arrays(("integer", "integer64", "double")), st.sampled_from([torch.uint8, torch.int16, torch.int64]))
def test_an_integer_dtype_holds_the_value_or_refuses_it(vector, dtype):
    numbers, limits = vector.values.ravel().tolist(), torch.iinfo(dtype)
    if all(np.isfinite(number) and limits.min <= int(number) <= limits.max for number in numbers):
        assert to_tensor(vector, "x", EXACT, dtype).ravel().tolist() == [int(number) for number in numbers]
    else:
        with pytest.raises(RetorchError):
            to_tensor(vector, "x", EXACT, dtype)


@given(arrays.array_shapes(max_dims=3, max_side=4), st.data())
def test_na_is_found_at_its_position_or_becomes_nan(shape, data):
    values = np.ones(int(np.prod(shape)), np.int32)
    position = data.draw(st.integers(1, values.size))
    values[position - 1] = NA_INTEGER
    vector = as_r_sends("integer", values.reshape(shape, order="F"))
    with pytest.raises(RetorchError) as error:
        to_tensor(vector, "x", EXACT)
    assert (error.value.kind, error.value.fields["position"]) == ("missing_value", position)
    assert np.array_equal(to_tensor(vector, "x", EXACT, torch.float32).isnan(), vector.values == NA_INTEGER)


@given(st.integers(-(2**70), 2**70) | st.sampled_from([2**31, -(2**31), 2**53, 2**53 + 1, -(2**63)]))
def test_an_int_reaches_r_exactly(number):
    written = results.write(number)
    if isinstance(written, tuple):
        assert number == (written[1].view(np.int64).item() if written[0] == "integer64" else written[1].value)
    else:
        assert int(written) == number
        assert isinstance(written, float) or abs(written) < 2**31


@given(r_arrays(("integer",), arrays.array_shapes(max_dims=3, max_side=4)), st.data())
def test_linear_indices_go_by_column_and_the_last_assignment_wins(vector, data):
    tensor, by_column = to_tensor(vector, "x", EXACT), vector.values.ravel(order="F").tolist()
    chosen = data.draw(st.lists(st.integers(1, len(by_column)), min_size=2))
    index = RVector("integer", np.array(chosen, np.int32))
    assert indexing.get(tensor, [index], False).tolist() == [by_column[i - 1] for i in chosen]
    changed = indexing.put(tensor, [index], RVector("integer", np.arange(len(chosen), dtype=np.int32)))
    for value, i in enumerate(chosen):
        by_column[i - 1] = value
    assert changed.numpy().ravel(order="F").tolist() == by_column
    assert np.array_equal(tensor, vector.values)
