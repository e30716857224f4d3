"""The radial acceleration relation: python benchmarks/acceleration.py [search] [mocks] [--complexity 9] [--mocks 3]"""

import argparse

from common import data_path, timed

import bayes_esr as esr

# -log L and score in Desmond, Bartlett & Ferreira (arXiv 2301.04368).
PUBLISHED = {
    "a0*(x + pow(a1 + x, a2))": (-1279.1, -1250.6),
    "x + pow(a0 + pow(a1, x), a2)": (-1279.9, -1247.9),
    "pow(a0, pow(a1 - x, a2) - a3)": (-1276.4, -1244.4),
    "x + pow(a0*(a1 + x), a2)": (-1268.9, -1241.7),
    "pow(a0 - pow(a1 - x, a2), a3)": (-1271.1, -1239.1),
    "a0*x + sqrt(x)": (-1238.9, -1225.6),
    esr.astro.SIMPLE: (-1217.3, -1194.8),
    esr.astro.RAR: (-1212.8, -1192.7),
}


def timed_search(likelihood, complexity):
    with timed(f"The search to complexity {complexity}", "600 s at 9"):
        return esr.search(likelihood, "extended", complexity, criterion="esr", progress=False)


def print_limits(results):
    questions = {
        "g_obs -> constant": lambda ends: ends.zero.behaviour == "constant",
        "slope 1/2 at 0": lambda ends: ends.zero.slope_band[0] <= 0.5 <= ends.zero.slope_band[1],
        "slope 1 at infinity": lambda ends: ends.infinity.slope_band[0] <= 1 <= ends.infinity.slope_band[1],
        "undecided at 0": lambda ends: ends.zero.behaviour == "undecided",
    }
    for label, question in questions.items():
        chance = results.probability(lambda model, ask=question: ask(model.asymptotes()), weights="score")
        print(f"  P({label}) = {chance:.3f}")


def search(data, options):
    results = timed_search(data, options.complexity)
    print(results)
    print(f"best score {results.best.score:.2f} (target at complexity 9: -1250.5 or lower)")
    print_limits(results)
    for formula in (*PUBLISHED, esr.astro.DOUBLE_POWER_LAW):
        model = results.find(formula)
        ours = f"rank {model.rank}, -log L {model.neg_log_likelihood:.2f}, score {model.score:.2f}"
        print(f"{formula}: {ours}; published {PUBLISHED.get(formula)}; {model}", flush=True)
    default = results.rerank(criterion="mdl")
    print(default, *(default.find(formula) for formula in PUBLISHED), sep="\n", flush=True)


def mocks(data, options):
    """The same question on data in which g_obs truly goes to 0."""
    truth = esr.fit(esr.astro.RAR, data)
    for seed in range(options.mocks):
        results = timed_search(truth.simulate(seed), options.complexity)
        print(f"mock {seed}: {results.best}", flush=True)
        print_limits(results)


if __name__ == "__main__":
    parts = {"search": search, "mocks": mocks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[*parts, []])
    parser.add_argument("--complexity", type=int, default=9)
    parser.add_argument("--mocks", type=int, default=3)
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](esr.astro.radial_acceleration(data_path("sparc/RAR.dat")), options)
