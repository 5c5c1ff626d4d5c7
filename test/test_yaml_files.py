import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.errors import ParameterError
from mcl_py.params import Params
from mcl_py.params.files import load_params
from mcl_py.yaml_files import read_yaml


def read_text(directory, text):
    (directory / "a.yaml").write_text(text, encoding="utf-8")
    return read_yaml(directory / "a.yaml", "file", ParameterError)


@given(st.integers(-999, 999), st.integers(1, 6))
def test_leading_zeros_are_decimal(tmp_path_factory, value, width):
    assert float(read_text(tmp_path_factory.getbasetemp(), f"a: [{value:0{width}}]")["a"][0]) == value


def test_only_octal_and_sexagesimal_numbers_differ_from_yaml_1_1(tmp_path):
    content = read_text(tmp_path, "a: [045, 1:30, 1:30.5, 0x10, 1_000, 1.5e+1, .inf]")
    assert content == {"a": [45, "1:30", "1:30.5", 16, 1000, 15.0, float("inf")]}


@pytest.mark.parametrize(
    "text",
    ["walls: [1]\nwalls: [2]", "walls: 1\nWalls: 2", "a: {walls: 1,\n  walls: 2}", "a: [{walls: 1,\n  walls: 2}]"],
)
def test_repeated_key_is_rejected_by_name(text, tmp_path):
    with pytest.raises(ParameterError, match=r"'[wW]alls' is repeated on lines 1 and 2"):
        read_text(tmp_path, text)


def test_equal_repeated_values_and_merge_overrides_are_accepted(tmp_path):
    content = read_text(tmp_path, "a: &a {x: 1, x: 1}\nb: {<<: *a, x: 2}")
    assert content == {"a": {"x": 1}, "b": {"x": 2}}


def test_parameter_file_may_repeat_keys_only_for_other_nodes(tmp_path):
    other_node = "planner:\n  ros__parameters: {a: 1, a: 2}\n"
    path = tmp_path / "params.yaml"
    path.write_text(2 * other_node + "amcl:\n  ros__parameters: {max_beams: 010}\n")
    assert load_params(path, Params()).max_beams == 10
    path.write_text(other_node + "amcl:\n  ros__parameters: {max_beams: 9, max_beams: 8}\n")
    with pytest.raises(ParameterError, match="'max_beams' is repeated"):
        load_params(path, Params())


tokens = [
    "a",
    ": ",
    "\n",
    "  ",
    "[",
    "]",
    "{",
    "}",
    ", ",
    "&a ",
    "*a ",
    "<<",
    "? ",
    "0_",
    "!!int ",
    "!!bool ",
    "!!timestamp ",
]


@given(st.lists(st.sampled_from(tokens), max_size=12))
def test_arbitrary_yaml_gives_mapping_or_error(tmp_path_factory, parts):
    try:
        assert isinstance(read_text(tmp_path_factory.getbasetemp(), "a: " + "".join(parts)), dict)
    except ParameterError as error:
        assert "a.yaml" in str(error)
