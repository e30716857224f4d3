"""The settings with which a table was made."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayes_esr.expressions import Operator
from bayes_esr.scoring import Analysis


@dataclass(frozen=True)
class Settings:
    """How a table was made. The priors are described in words; the objects themselves are the analysis's."""

    operators: tuple[Operator, ...]
    max_complexity: int
    max_parameters: int | None
    snap: bool
    seed: int
    criterion: str = "mdl"
    function_prior: str = "node count"
    parameter_prior: str = "default"
    constants: dict[str, float] = field(default_factory=dict)
    effort: int = 1

    def scored_by(self, analysis: Analysis) -> "Settings":
        """Return the settings with the criterion, priors and constants that a search really used."""
        return replace(
            self,
            criterion=analysis.criterion.name,
            function_prior=analysis.function_prior.name,
            parameter_prior=describe_prior(analysis.parameter_prior),
            constants=analysis.constants,
        )


def describe_prior(prior: Any) -> str:
    if prior is None:
        return "default"
    if isinstance(prior, str):
        return prior
    values = (f"{name}={np.asarray(getattr(prior, name, '...'))}" for name in prior.arg_constraints)
    return f"{type(prior).__name__}({', '.join(values)})"
