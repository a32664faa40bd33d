"""Every tolerance of a fit, in one table.

Unless said otherwise they are differences in −ln L, in which 0.5 stands for one standard
deviation. EDM is Minuit's estimated distance to the minimum.
"""

# When a fit has converged
EDM_GOAL = 1e-6  # One more Newton step follows, which leaves an error near 1e-9.
EDM_GOAL_WITHOUT_HESSIAN = 1e-10  # for the EDM that the next step is predicted to leave
CONTRACTION = 0.3  # Steps contract if each leaves less than this share of the EDM.
EDM_NEARBY = 1e-3  # Within this, the exact Hessian is a better guide than Gauss-Newton.
QUASI_NEWTON_EDM = 0.1  # Within this, L-BFGS converges sooner than new Gauss-Newton matrices.
MAX_STEPS = 500

# Levenberg-Marquardt damping, as a curvature over each parameter's natural range
MIN_DAMPING = 1e-6  # Less curvature than this counts as flat.
LIGHT_DAMPING = 1e-3  # It is the least that is tried on an indefinite matrix near a minimum.
SETBACK_DAMPING = 1e-2  # It is the least after a step that had to be shortened.
HEAVY_DAMPING = 0.1  # It is the least that is tried on an indefinite matrix elsewhere.
MAX_REUSED_DAMPING = 1.0  # With more in its first matrix, L-BFGS would stop short of a minimum.
MAX_DAMPING = 1e30
# The margins of the two solvers over rounding errors, as shares of the Fisher information.
HESSIAN_ROUNDING = 1e-13
GAUSS_NEWTON_ROUNDING = 1e-8

# The line search
# No systematic moves by more standard deviations than the first of these. That doubles, up to the
# second, with each step that gains as predicted.
STEP_SIGMAS, MAX_STEP_SIGMAS = 2.0, 16.0
SUFFICIENT_DECREASE = 0.05  # of the decrease that the slope predicts (Armijo's condition)
GOOD_DECREASE = 0.25  # of the same. A step that achieves this lowers the damping.
SHORTEST_SHARE = 0.1  # of a step that has failed three times, which is tried next
MAX_HALVINGS = 60
VALUE_ROUNDING = 1e-14  # the relative rounding error of ΔNLL

# Rates that are clipped at 0
NEGLIGIBLE_COUNT = 1e-5  # in events. A count up to this holds no rate up, as 0 does not.
RATE_FLOOR = 1e-12  # in events. It stands for a negative rate beside a count below 1.
KINK_WIDTH = 1e-8  # in events. A rate this close to 0 is on the kink.
LEVEL_SLOPE = 1e-20  # A slope below this is what rounding leaves of a clipped rate's 0.
MULTIPLIER_GOAL = 1e-4  # the change of a kink's Lagrange multiplier at which it has settled

# Densities that touch 0. A steep, curved wall is slow to follow, so a fit passes through these
# stiffnesses of the penalty in turn; see `shapes.positivity`.
STIFFNESSES = (10.0, 1e3, 1e5)

# Several minima
DEEPER = 5e-5  # A minimum is better than another if it lies at least this much lower.
EQUALLY_DEEP = 1e-4
WORTH_REPORTING = 2.0  # Users hear of other minima up to this far above the best.
OUT_OF_REACH = 50.0  # No interval includes a minimum this far above the best.
RESTS_ON_NEGATIVE_SAMPLES = 0.5  # Clipping them would raise such a minimum by more than this.
SAME_POINT = 0.1  # in natural ranges. A fit that comes this close to a known minimum stops.
ROUGH_EDM = 0.03  # Below this, a fit may stop early because it cannot beat a known minimum.

# Profiles of formulas
PROFILE_PENALTY_WIDTH = 1e-3  # of the formula's uncertainty. A profile errs by the square of this.
