"""Times skkernel beside its peers. Run ``python -m benchmarks --help`` from a checkout."""
