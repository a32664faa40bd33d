"""The numba kernels: the likelihood, its derivatives and Newton's method.

Other packages use them through `Evaluator` and `Covariance`, and never see a buffer.
"""
