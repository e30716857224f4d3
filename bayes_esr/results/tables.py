"""Results as text."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bayes_esr.results.results import Results


def notes(results: "Results") -> list[str]:
    """The counts by status, the winner's goodness of fit, and any reason not to trust the ranking."""
    best, goodness = results.best, results.goodness
    counts = ", ".join(f"{count:,} {status}" for status, count in results.status_counts().items())
    lines = [f"{len(results):,} functions: {counts}."]
    if goodness.p_value is not None:
        fit = f"Best: chi-squared {goodness.chi_squared:.4g} on {goodness.degrees_of_freedom} degrees of freedom"
        warning = " Even the best function fits badly, or the errors are too small." * (goodness.p_value < 1e-3)
        lines.append(f"{fit} (p = {goodness.p_value:.2g}).{warning}")
    if best.nuisance:
        lines.append("Best: " + ", ".join(f"{name} = {value:.4g}" for name, value in best.nuisance.items()) + ".")
    if best.origin != "evolved" and best.complexity >= results.settings.max_complexity:
        lines.append("The best function lies at the complexity limit: a longer one may be better.")
    return lines


def text_summary(results: "Results", top: int = 10) -> str:
    rows = [
        f"{m.rank:>4} {m.formula:<36} {m.score:10.3f} {m.probability:8.3g} {m.neg_log_likelihood:10.3f} {m.status} "
        + ", ".join(f"{name}={value:.6g}" for name, value in m.parameters.items())
        for m in results[:top]
    ]
    return "\n".join([*rows, *notes(results)])
