"""The benchmark. `make bench` runs all parts; `make bench ONLY=peers` one."""
