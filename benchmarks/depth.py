"""The count, time and memory of long searches, each run once in a new process with empty caches."""

import common


def run(likelihood, max_complexity, label, target):
    code = (
        f"import common; results = esr.search({likelihood}, max_complexity={max_complexity}, progress=False)\n"
        "print(f'{len(results):,} functions; best {results.best}')"
    )
    seconds, gigabytes, output = common.in_new_process(code, empty_caches=True)
    print(
        f"{label}, complexity {max_complexity}: {seconds:.0f} s, {gigabytes:.1f} GB (target {target}); {output}",
        flush=True,
    )


def eleven():
    run("esr.astro.chronometers()", 11, "chronometers", "none")


def twelve():
    run("esr.astro.chronometers()", 12, "chronometers", "900 s, 6 GB")


def thirteen():
    run("esr.astro.chronometers()", 13, "chronometers", "3,600 s, 12 GB")


def two_variables():
    run("common.from_csv('nikuradse_1')", 9, "Nikuradse 1", "600 s")


if __name__ == "__main__":
    common.run_parts(eleven, twelve, thirteen, two_variables)
