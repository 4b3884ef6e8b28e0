import papermill
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from nestwise import DataError
from nestwise.publish.notebooks import read_notebook
from nestwise.publish.parameters import declared, parse_values
from nestwise.resources import resource

CELL = """
reps: int = 1000  # replications, n = 2 or more
share: float = 0.2
formula: str = "y ~ x  # not a comment"  # the model
robust: bool = False
groups: list[str] = []
sizes: list[int] = [
    5,
    10,
]  # pupils a class
slopes: list[float] = [0.1]
pairs: list[list[int]] = []
costs: dict[str, float] = {}
budget: float | None = None
plain = 3
"""


def parameters(source=CELL):
    return declared(new_notebook(cells=[new_code_cell(source, metadata={"tags": ["parameters"]})]))


def test_defaults_and_comments_are_read():
    found = parameters()
    assert (found["reps"].default, found["reps"].help) == (1000, "replications, n = 2 or more")
    assert (found["formula"].default, found["formula"].help) == ("y ~ x  # not a comment", "the model")
    assert (found["sizes"].type_name, found["sizes"].help) == ("list[int]", "pupils a class")


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("reps", "50", 50),
        ("reps", "1_000", 1000),
        ("share", "1", 1.0),
        ("share", ".5", 0.5),
        ("formula", "007", "007"),
        ("robust", "True", True),
        ("groups", "school, room", ["school", "room"]),
        ("groups", "2020,true", ["2020", "true"]),
        ("groups", '["a,b"]', ["a,b"]),
        ("groups", "['a', 'b']", ["a", "b"]),
        ("groups", "[school, room]", ["school", "room"]),
        ("groups", "", []),
        ("sizes", "5", [5]),
        ("sizes", "[5, 10]", [5, 10]),
        ("slopes", "-0.3,1", [-0.3, 1.0]),
        ("pairs", "[[1, 2]]", [[1, 2]]),
        ("costs", '{"school": 100}', {"school": 100.0}),
        ("budget", "none", None),
        ("budget", "2e4", 20000.0),
        ("plain", "4", 4),
    ],
)
def test_text_becomes_the_declared_type(name, text, value):
    assert repr(parse_values(parameters(), [(name, text)])) == repr({name: value})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("reps", "many"),
        ("reps", "2.5"),
        ("reps", "true"),
        ("reps", ""),
        ("share", "nan"),
        ("share", "0,5"),
        ("robust", "maybe"),
        ("sizes", "5,x"),
        ("sizes", "[5, 1.5]"),
        ("sizes", "[5"),
        ("costs", "3"),
        ("budget", "ample"),
        ("plain", "x"),
    ],
)
def test_a_value_of_another_type_is_refused(name, text):
    with pytest.raises(DataError, match=f"Parameter '{name}' takes"):
        parse_values(parameters(), [(name, text)])


def test_misspelt_and_repeated_names_are_refused():
    with pytest.raises(DataError, match="Did you mean 'reps'"):
        parse_values(parameters(), [("rep", "5")])
    with pytest.raises(DataError, match="given twice"):
        parse_values(parameters(), [("groups", "a"), ("groups", "b")])


def test_a_computed_default_is_refused():
    with pytest.raises(DataError, match="plain values"):
        parameters("sizes: list[int] = list(range(3))")


@pytest.mark.parametrize("path", sorted(resource("notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_plain_papermill_knows_every_parameter_of_a_shipped_notebook(path):
    ours = declared(read_notebook(path))
    assert set(papermill.inspect_notebook(str(path))) == set(ours)
    assert all(parameter.help for parameter in ours.values())
