"""`Model` and `Results`: the data of `results/`, with the methods that show, draw and save them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from bayes_esr.display import tables
from bayes_esr.io.saving import save
from bayes_esr.results import FittedFunction, FunctionTable
from bayes_esr.scoring.audit import Goodness, goodness_of_fit

if TYPE_CHECKING:  # Matplotlib is slow to import, so the modules that draw are loaded when first used.
    from matplotlib.axes import Axes


class Model(FittedFunction):
    __doc__ = FittedFunction.__doc__

    @cached_property
    def goodness(self) -> Goodness:
        """The chi-squared of this function, with its degrees of freedom and `p_value`. It needs the data."""
        return goodness_of_fit(self.candidate, self.analysis)

    @property
    def converged(self) -> bool:
        """False if the optimiser stopped short of an optimum."""
        return self.candidate.converged

    def plot(self, *, x: ArrayLike | None = None, data: bool = True, residuals: bool = True, ax: Any = None) -> "Axes":
        """Draw the function over the data, with its residuals below.

        Args:
            x: where to draw, in place of the data's range. Needed for a model loaded without its data.
            data: if false, draw f itself rather than what it predicts for the data.
            ax: axes to draw on (one, or an array of as many as are needed), or an empty figure to fill.
        """
        from bayes_esr.display.plots import plot_model

        return plot_model(self, x=x, data=data, residuals=residuals, ax=ax)


Marks = Mapping[str, str | Model] | Iterable[str | Model]


class Results(FunctionTable[Model]):
    __doc__ = FunctionTable.__doc__

    row_type = Model

    def __repr__(self) -> str:
        return tables.text_summary(self)

    def _repr_html_(self) -> str:
        return tables.html_summary(self)

    def to_latex(self, top: int = 10) -> str:
        """Return a table of the leading rows, for a paper."""
        return tables.latex_table(self, top)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file that `load` opens. It holds no data and no code."""
        save(self, path)

    def report(
        self, path: str | PathLike[str], *, top: int = 20, title: str = "Symbolic regression report", mark: Marks = ()
    ) -> None:
        """Write one self-contained HTML page, with the `top` rows, the figures and the settings.

        Args:
            mark: functions from the literature, as for `plot_pareto`. They are listed with their ranks, and
                residuals are taken from the first.
        """
        from bayes_esr.display.report import write_report

        write_report(self, path, top=top, title=title, mark=mark)

    def plot_fits(
        self,
        *,
        top: int = 50,
        reference: str | Model | None = None,
        x: ArrayLike | None = None,
        data: bool = True,
        residuals: bool = True,
        ax: Any = None,
    ) -> "Axes":
        """Draw the leading distinct functions over the data, coloured by score.

        Args:
            reference: a formula or model that is drawn dashed, and from which residuals are taken.
            x, data, ax: as for `Model.plot`.
        """
        from bayes_esr.display.plots import plot_fits

        return plot_fits(self, top=top, reference=reference, x=x, data=data, residuals=residuals, ax=ax)

    def plot_pareto(self, *, mark: Marks = (), ax: Any = None) -> "Axes":
        """Draw the fronts in score and in -log L against complexity. Given one axes, draw only the score.

        Args:
            mark: functions from the literature, as formulas or models, or a dict of them by name.
        """
        from bayes_esr.display.plots import plot_pareto

        return plot_pareto(self, mark=mark, ax=ax)

    def plot_band(
        self,
        *,
        level: float = 0.9,
        weights: str = "tempered",
        x: ArrayLike | None = None,
        data: bool = True,
        ax: Any = None,
    ) -> "Axes":
        """Draw the band that holds the curve with probability `level`, over all functions and their parameters.

        Args:
            weights: as for `predict`.
        """
        from bayes_esr.display.plots import plot_band

        return plot_band(self, level=level, weights=weights, x=x, data=data, ax=ax)

    def plot_slopes(
        self, *, top: int = 10, expect: Sequence[float | None] = (None, None), ax: Any = None, **options: Any
    ) -> "Axes":
        """Draw each leading function's logarithmic slope at 0, at infinity and at the data's edges.

        Args:
            expect: the slopes that a theory asks for at 0 and at infinity, drawn as lines; for MOND, (0.5, 1).
            options: passed on to `Model.asymptotes`, such as `level`, or `at` where there are several variables.
        """
        from bayes_esr.display.plots import plot_slopes

        return plot_slopes(self, top=top, expect=expect, ax=ax, **options)
