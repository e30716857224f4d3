"""Uses each part of an installed copy that depends on packaged files or on a heavy dependency."""

from pathlib import Path

import bayes_esr as esr

assert "site-packages" in Path(esr.__file__).parts
results = esr.search(esr.astro.chronometers(), max_complexity=5, progress=False)
assert results.best.formula == "a0*x*x"
assert results.rerank(function_prior=esr.Katz("physics")).settings.function_prior != "node count"
assert len(results.verify(top=1)) == 1
assert abs(float(results.best.posterior().posterior["a0"].mean()) - 3883) < 100
assert esr.astro.desi_bao().n_data + esr.astro.union3().n_data == 13 + 22
results.report("report.html")
print("The installed package works.")
