"""The plot of each result, by the package that computes it. `registry` lists them."""
