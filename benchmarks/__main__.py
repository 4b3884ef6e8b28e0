"""Run the named benchmarks and print them."""

import importlib
import sys

from threadpoolctl import threadpool_limits

for topic in sys.argv[1:]:
    module = importlib.import_module(f"benchmarks.{topic}")
    with threadpool_limits(1):
        for row in module.run():
            print(f"{row.ratio:8.1f}x", row)
