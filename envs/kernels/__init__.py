"""Everything that compiles into the environments. An edit here renews all of their kernels."""
