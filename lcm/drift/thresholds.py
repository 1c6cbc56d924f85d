"""Every threshold of the search for change points, each with its reason."""

LEVEL = 0.01  # The chance, at most, that a sequence with no change is cut, over all statistics and cuts (Bonferroni).
LEAST_CHANGE = 0.15  # In standard deviations of a score: 0.01 nats per object. Less is not worth the earlier data.

# Residuals.
SCORES = 3  # Legendre polynomials of a quantile. They follow the noise's location, spread and skew.
COVARIATE_DEGREE = 3  # Of a covariate's rank, so that a new cause shows whether it acts as a line, a valley or a wave.
CONTEXT_DEGREE = 6  # Of a context variable's rank, so that the balance holds where a mechanism bends.
FEW_VALUES = 10  # A number with no more values, such as most counts of objects, is taken as categorical.
MOST_LEVELS = 100  # A categorical variable has an indicator for each of its commonest levels. Rarer ones weigh little.
RANGE_MARGIN = 0.01  # The share by which a training range is widened, so that rounding leaves its ends inside.

# The two-sample test.
LEAST_OVERLAP = 10.0  # Objects' worth of overlap weight on each side. The ridge alone gives a few to disjoint samples.
RIDGE = 1.0  # Of the propensity's regression. It keeps the weights finite, and leaves about one object unbalanced.
NEWTON_STEPS, NEWTON_TOLERANCE = 30, 1e-3  # Disjoint samples take about 15 steps, and others 4.
SHORTLIST = 4  # A mechanism's largest differences that get a standard error. Leaving others out only loses power.
BLOCKS = 16  # Runs of adjacent scenes on each side, which show dependence too weak to be seen at any one lag.
WINDOW = 10.0  # Autocorrelation times to a degree of freedom: a long-run variance sums about five on each side.

# Change points.
MOST_CUTS = 16  # Tried at once, evenly spaced. The search within each part then refines them.
