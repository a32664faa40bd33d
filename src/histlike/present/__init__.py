"""Tables and plots. This layer draws results and never computes them."""
