"""A `NamedTuple` and a `Protocol` whose classes are quick to define, for the modules that running a model imports.

`typing.NamedTuple` checks each annotation and compiles a constructor for each class. For the dozens of classes that a
model needs, that is a tenth of a small model's cold start. These share one constructor. Type checkers see the original.
"""

from typing import TYPE_CHECKING

__all__ = ["NamedTuple", "Protocol"]

if TYPE_CHECKING:
    from typing import NamedTuple, Protocol
else:
    from collections import _tuplegetter

    Protocol = object  # Only type checkers read the package's protocols.
    _new_tuple = tuple.__new__

    class _Record(tuple):
        __slots__ = ()

        def __new__(cls, /, *values, **named):
            missing = len(cls._fields) - len(values)
            if named or not 0 <= missing <= len(cls._defaults):
                values = cls._complete(values, named)
            elif missing:
                values += cls._defaults[-missing:]
            return _new_tuple(cls, values)

        @classmethod
        def _complete(cls, values, named):
            try:
                for name in cls._fields[len(values) :]:
                    values += (named.pop(name) if name in named else cls._field_defaults[name],)
            except KeyError as error:
                raise TypeError(f"{cls.__name__} needs a value for {error}") from None
            if named or len(values) != len(cls._fields):
                raise TypeError(f"{cls.__name__} takes one value for each of {', '.join(cls._fields)}")
            return values

        @classmethod
        def _make(cls, values):
            return cls(*values)

        def _asdict(self):
            return dict(zip(self._fields, self, strict=True))

        def _replace(self, /, **changes):
            result = _new_tuple(type(self), map(changes.pop, self._fields, self))
            if changes:
                raise TypeError(f"{type(self).__name__} has no field {next(iter(changes))!r}")
            return result

        def __getnewargs__(self):
            return tuple(self)

        def __repr__(self):
            return f"{type(self).__name__}({', '.join(f'{name}={x!r}' for name, x in self._asdict().items())})"

    class _Definer(type):
        """Turns the body of a class that names `NamedTuple` as its base into a subclass of `_Record`."""

        def __new__(cls, name, bases, body):
            record = type(name, (_Record,), {**body, "__slots__": ()})
            record._fields = record.__match_args__ = tuple(record.__annotations__)
            record._field_defaults = {field: body[field] for field in record._fields if field in body}
            record._defaults = tuple(record._field_defaults.values())
            for position, field in enumerate(record._fields):
                setattr(record, field, _tuplegetter(position, None))
            return record

    NamedTuple = type.__new__(_Definer, "NamedTuple", (), {})
