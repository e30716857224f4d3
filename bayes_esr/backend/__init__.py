"""Trees as programs, their interpreter, and the compiling and caching of kernels. Only this part knows XLA."""
