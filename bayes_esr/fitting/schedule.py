"""How many starts and restarts each kind of fit gets."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """The one schedule of starts and restarts. A *round* runs Levenberg-Marquardt from 128 starts on a function.

    The cost of evaluating the likelihood once, in values of f, is its *work*. A budget is a number of fits times
    that work, so slow likelihoods get fewer fits.

    Attributes:
        seed: of the random starts.
        effort: multiplies every number of rounds.
        widths: of the screening's later rounds, which take the leading classes. Each is a share of the classes
            with parameters, a least number and a greatest.
        watched: the leading classes. A better optimum among them shows that others may be missing.
        follow_up, follow_up_budget, most_rounds: limit the rounds that follow such a discovery. The first is in fits
            for each class with parameters.
        local_rounds: from starts close around the leaders' fits (basin hopping).
        member_rounds: for each other parametrisation of a class that is refined.
        restart_rounds, restarted, restart_budget: on all the data, for the leaders of a screening on a surrogate.
        thorough_rounds: for a typed formula, and for a leader that its restarts improved.
        most_work: beyond which one round on all the data takes too long.
        recheck_budget: for the classes that a screening cannot judge: periodic and ill-conditioned ones.
    """

    seed: int = 0
    effort: int = 1
    widths: tuple[tuple[float, int, int], ...] = (
        (2, 0, 600_000),
        (0.2, 1000, 200_000),
        (0.05, 400, 40_000),
        (0.01, 200, 5000),
    )
    watched: int = 150
    follow_up: float = 4
    follow_up_budget: float = 1e8
    most_rounds: int = 20
    local_rounds: int = 2
    member_rounds: int = 2
    restart_rounds: int = 3
    restarted: int = 60
    restart_budget: float = 1.5e5
    thorough_rounds: int = 12
    most_work: float = 20_000
    recheck_budget: float = 1.5e6
