"""Takes a likelihood from a user's Python file."""

import importlib.util
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import bayes_esr as esr
from bayes_esr.machine import double_precision

if TYPE_CHECKING:
    from bayes_esr.likelihoods import Likelihood

_SLIPS = (ArithmeticError, AssertionError, AttributeError, ImportError, LookupError, NameError, SyntaxError, TypeError)


def file_and_name(plugin: str) -> tuple[str, str]:
    file, separator, name = plugin.rpartition(".py:")
    return (f"{file}.py", name) if separator else (plugin, "")


def load_plugin(plugin: str) -> "Likelihood":
    """Run the user's file, as Python would, and take from it a likelihood or a function that returns one."""
    import cloudpickle

    from bayes_esr.fitting.checks import check_likelihood

    file, name = file_and_name(plugin)
    path = Path(file).resolve()
    spec = importlib.util.spec_from_file_location(f"bayes_esr_plugin_{path.stem}", path)
    if spec is None or spec.loader is None or not name:
        raise ValueError(f"A plug-in is named as file.py:name, got {plugin!r}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    cloudpickle.register_pickle_by_value(module)  # a cluster's workers cannot import it
    sys.path.insert(0, str(path.parent))
    try:
        with double_precision(), redirect_stdout(sys.stderr):
            spec.loader.exec_module(module)
            if not hasattr(module, name):
                found = [key for key, value in vars(module).items() if isinstance(value, esr.Likelihood)]
                raise ValueError(f"{file} defines no {name!r}. Its likelihoods are: {', '.join(found) or 'none'}.")
            likelihood = getattr(module, name)
            if callable(likelihood) and not isinstance(likelihood, esr.Likelihood):
                likelihood = likelihood()
            check_likelihood(likelihood)
    except _SLIPS as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{file}, line {lines[-1]}" if lines else plugin
        raise ValueError(f"{place}: {type(error).__name__}: {error}") from error
    return likelihood
