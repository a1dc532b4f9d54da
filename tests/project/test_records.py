"""The package's own NamedTuple behaves as the standard one does."""

import pickle
import typing

import pytest

from weebill import records


class Ours(records.NamedTuple):
    a: int
    b: int = 2
    c: "str" = "c"

    def total(self):
        return self.a + self.b


class Standard(typing.NamedTuple):
    a: int
    b: int = 2
    c: "str" = "c"


@pytest.mark.parametrize(
    ("values", "named"), [((1,), {}), ((1, 5), {}), ((1, 5, "x"), {}), ((1,), {"c": "x"}), ((), {"b": 0, "a": 3})]
)
def test_a_record_is_as_the_standard_one(values, named):
    ours, standard = Ours(*values, **named), Standard(*values, **named)
    assert (ours, hash(ours), ours._asdict()) == (standard, hash(standard), standard._asdict())
    assert (ours.c, ours.total(), ours._replace(b=9)) == (standard.c, sum(standard[:2]), standard._replace(b=9))
    assert repr(ours) == repr(standard).replace("Standard", "Ours")
    assert repr(pickle.loads(pickle.dumps(ours))) == repr(ours)
    assert not hasattr(ours, "__dict__")


@pytest.mark.parametrize(("values", "named"), [((), {}), ((1, 2, 3, 4), {}), ((1,), {"a": 1}), ((1,), {"d": 1})])
def test_wrong_arguments(values, named):
    with pytest.raises(TypeError, match="Ours"):
        Ours(*values, **named)
    with pytest.raises(TypeError, match="no field 'd'"):
        Ours(1)._replace(d=1)
