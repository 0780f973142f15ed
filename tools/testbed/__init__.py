"""Fleets on one machine, for the tests, the benchmarks and tools/fleet."""
