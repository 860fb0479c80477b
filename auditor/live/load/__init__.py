"""`--load`: runs each test on the GPUs that are free, and guards them meanwhile."""
