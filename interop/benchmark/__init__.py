"""The benchmark behind `interop/bench`."""
