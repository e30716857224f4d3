"""Astropy's units at the door: each array is converted to plain numbers in a known unit, or refused.

A unit is kept as the text that astropy spells it with, and None stands for plain numbers. Astropy is imported
only by code that already holds one of its objects.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

_PURE_NUMBERS = ("", "mag", "dex", "redshift")
_OTHER_LIBRARIES = ("pint", "unyt", "quantities", "unxt")


def _own_unit(values: Any) -> Any:
    """Return the astropy unit of a Quantity or a Column, and None for anything else."""
    if "astropy.units" not in sys.modules:
        return None
    from astropy import units

    unit = getattr(values, "unit", None)
    return unit if isinstance(unit, units.UnitBase | units.FunctionUnitBase) else None


def _items(values: Any) -> list[Any] | None:
    """Return the parts of a container whose parts may each have a unit, and None for an array of numbers."""
    if hasattr(values, "colnames"):
        return [values[name] for name in values.colnames]
    if isinstance(values, list | tuple):
        return None if set(map(type, values)) <= {float, int, np.float64} else list(values)
    if getattr(values, "dtype", None) == np.dtype(object) and np.ndim(values):
        return list(np.asarray(values))
    return None


def leaves(values: Any) -> Iterator[Any]:
    """Yield the arrays and scalars inside nested lists, arrays of objects and astropy tables."""
    items = None if _own_unit(values) is not None else _items(values)
    if items is None:
        yield values
    else:
        for item in items:
            yield from leaves(item)


def given_unit(values: Any) -> Any:
    """Return the astropy unit that an array carries, or its first one if it holds several. Plain numbers give None."""
    if "astropy.units" not in sys.modules:
        return None
    return next((unit for leaf in leaves(values) if (unit := _own_unit(leaf)) is not None), None)


def standard_unit(values: Any) -> str | None:
    """Return the unit in which to fit an array: its own, but radians for an angle and None for a pure number."""
    unit = given_unit(values)
    if unit is None:
        return None
    from astropy import units

    if isinstance(unit, units.UnitBase):  # and not a logarithm of one
        if unit.to_string() == "redshift" or unit.is_equivalent(units.one, None):
            return None
        if unit.is_equivalent(units.rad, None):
            return "rad"
    return unit.to_string()


def parse_unit(unit: Any) -> Any:
    """Return the astropy unit for a text. One that astropy does not know is equal only to itself."""
    from astropy import units

    return units.Unit(unit, parse_strict="silent") if isinstance(unit, str) else unit


def are_convertible(one: str, other: str) -> bool:
    return bool(parse_unit(one).is_equivalent(parse_unit(other)))


def are_equal(one: str, other: str) -> bool:
    """Return whether two texts spell one unit, as "Hz" and "1 / s" do."""
    return bool(parse_unit(one) == parse_unit(other))


def in_unit(name: str, values: Any, unit: Any) -> Any:
    """Return an array without its unit, converted to `unit`. Plain numbers are taken to be in it already.

    If `unit` is None, only an angle, which becomes radians, or a pure number is accepted.
    """
    if any(library in sys.modules for library in _OTHER_LIBRARIES):
        for leaf in leaves(values):
            if (library := type(leaf).__module__.partition(".")[0]) in _OTHER_LIBRARIES:
                raise ValueError(f"{name} has units from {library}, which are not read. Use astropy's, or none.")
    if given_unit(values) is None:
        return values
    if _own_unit(values) is None:
        items = _items(values) or []
        if any(given_unit(item) is None for item in items):
            raise ValueError(f"{name} mixes plain numbers with ones that have a unit. Give every entry a unit.")
        converted = [in_unit(name, item, unit) for item in items]
        return np.transpose(converted) if hasattr(values, "colnames") else converted
    numbers, given = np.asarray(values), _own_unit(values)
    if numbers.dtype.kind not in "biuf":
        return numbers  # which is refused later, by its type
    return _convert(name, numbers.astype(float), given, unit)


def _convert(name: str, numbers: np.ndarray, given: Any, unit: Any) -> np.ndarray:
    from astropy import units

    if unit is None:
        if given.to_string() in _PURE_NUMBERS:
            return numbers
        for pure in (units.one, units.rad):
            if isinstance(given, units.UnitBase) and given.is_equivalent(pure, None):
                return numbers * given.to(pure)
        raise ValueError(
            f"{name} is in {given}, but there is no unit to convert it to: plain numbers are expected here. "
            "Give the data that it goes with their unit, or pass its plain value."
        )
    try:
        return np.asarray(given.to(parse_unit(unit), numbers))
    except ValueError as error:
        # A unit that astropy cannot read back from its text, such as the user's own, is known by its name.
        if given.to_string() == str(unit) or _are_one_logarithm(given, parse_unit(unit)):
            return numbers
        raise ValueError(
            f"{name} is in {given.to_string() or 'no unit'}, which cannot be converted to {unit}."
        ) from error


def _are_one_logarithm(one: Any, other: Any) -> bool:
    """Return whether one unit is a bare mag or dex, and the other the same with its zero point, as mag(AB) is."""
    return any(getattr(a, "function_unit", None) == b for a, b in ((one, other), (other, one)))


def errors_in_unit(name: str, errors: Any, of: Any, unit: str | None, power: int = 1) -> Any:
    """Return the errors of some values as plain numbers, for a fit of those values in `unit`.

    Errors are differences, so they only ever change by a factor: none is taken from fluxes to magnitudes.

    Args:
        of: the astropy unit in which the values were given, or None. Plain errors are in it too.
        power: 1 for error bars, and 2 for a covariance.
    """
    given = given_unit(errors)
    numbers = in_unit(name, errors, given)
    if given is None and of is None:
        return numbers
    if of is None and unit is None:
        if given.to_string() in (*_PURE_NUMBERS, "rad", "mag2", "dex2", "rad2"):
            return numbers
        raise ValueError(f"{name} is in {given}, but the values that it belongs to have no unit. Give them theirs.")
    wanted = _linear(parse_unit(unit or ""))
    try:
        if given is None:
            factor = _linear(of).to(wanted, equivalencies=None) ** power
        else:
            factor = _linear(given).to(wanted**power, equivalencies=None)
    except ValueError as error:
        # A unit that astropy cannot read back from its text, such as the user's own, is known by its name.
        if of is not None and str(of) in (unit, "redshift") and (given is None or str(given) == _power_text(of, power)):
            return numbers
        raise ValueError(
            f"{name} is in {str(of if given is None else given) or 'no unit'}, which cannot be converted to "
            f"{_power_text(wanted, power) or 'a pure number'} by a factor. Errors need their values' kind of unit."
        ) from error
    return numbers if factor == 1 else np.multiply(numbers, abs(factor))


def _linear(unit: Any) -> Any:
    """Return the unit of a difference between two values: for mag(AB) that is mag."""
    return getattr(unit, "function_unit", unit)


def _power_text(unit: Any, power: int) -> str:
    """Return the text of a unit's power. Astropy gives no powers of a logarithm, or of a unit that it does not know."""
    from astropy import units

    is_ordinary = isinstance(unit, units.UnitBase) and not isinstance(unit, units.UnrecognizedUnit)
    return (unit**power).to_string() if is_ordinary else f"{unit}{power if power > 1 else ''}"


def label(name: str, unit: str | None) -> str:
    """Return the label of an axis."""
    return name if unit is None else f"{name} [{unit}]"
