"""Run the named benchmarks and print them; with no name, run all and rewrite the book's page of them."""

import importlib
import os
import sys
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import report

TOPICS = {
    "book": "The book",
    "startup": "The first minutes",
    "contextual": "Contextual models",
    "lmm": "Linear mixed models",
    "residuals": "Correlated residuals",
    "glmm": "Generalised mixed models",
    "surveys": "Weights, replicates and missing values",
    "crossed": "Crossed groups and any depth",
    "twostep": "Two-step analysis",
    "errors": "The default standard errors",
    "after_fit": "After a fit",
    "reports": "Reports",
    "files": "Reading files",
    "engine": "The simulation engine",
}

if unknown := set(sys.argv[1:]) - set(TOPICS):
    sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from {', '.join(TOPICS)}.")
os.environ["NESTWISE_COMPILE"] = "1"
versions = {} if sys.argv[1:] else report.peer_versions()  # a missing peer shows now, and not in an hour
results = {}
for topic in sys.argv[1:] or TOPICS:
    module = importlib.import_module(f"benchmarks.{topic}")
    with threadpool_limits(1):
        results[TOPICS[topic]] = module.run()
    print(f"## {TOPICS[topic]}\n\n{report.table(results[TOPICS[topic]])}", flush=True)
if not sys.argv[1:]:
    (Path(__file__).parents[1] / "book/reference/benchmarks.md").write_text(
        report.page(results, versions), encoding="utf-8"
    )
if worse := [
    row.work for rows in results.values() for row in rows if (row.llf_gap or 0) < -report.SAME_OPTIMUM
]:
    sys.exit(f"A peer reached a higher likelihood in: {'; '.join(worse)}")
