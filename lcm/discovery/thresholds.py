"""Every threshold of graph discovery, each with its reason. Gains and penalties are in nats."""

# The cross-validated score.
FOLDS = 5
FALSE_ALARM = 0.01  # The chance, at most about, that a search on independent data asserts any edge.
STANDARD_ERRORS = 2  # By which a gain must exceed 0, whatever its penalty.
DECISIVE_ERRORS = 3  # The same where one mistake would spoil much, as a relation that is backwards does.
DIRECTION_ERRORS = 1.645  # For an edge's direction: a one-sided test at 5% (Vuong, 1989),
DIRECTION_MARGIN = 3.0  # and nats besides, a likelihood ratio of 20. Linear normal pairs pass both once in 200.
FAR_OUT = 6.0  # Standard deviations at which a value's weight in least squares is halved, to bound its leverage.
FAINT_PAIR = 0.005  # Pairs with less posterior are left out of a relation's fits, which they would hardly move.

# Confidence.
DECIDED, SUREST = 0.9, 0.99  # Of a claim that just passes its test, and of any, since no test covers every fault.
NOISE_WAVES = 4  # In the test of an equation's form. They see shifts in location, scale, skewness and tails.

# Sample sizes, in objects. They bound the time of a search, however large the data.
EXPLORED_OBJECTS = 12_000  # To try the many moves on. The whole sample then tests what they found.
WORTH_EXPLORING = 1.5  # A sample must be this many times as large for that to save time.
FLEXIBLE_OBJECTS = 4_000  # To order the attributes with networks. The whole sample then tests the edges.
STRENGTH_OBJECTS = 4_000  # To measure the strengths.

# The gradient learner.
HIDDEN_UNITS, NOISE_COMPONENTS = 24, 3  # Enough for a few causes that interact, and for skewed or flat noise.
LOG_SCALES = (-4.0, 3.0)  # The bounds of the noise's log scale, which keep an exact function's likelihood finite.
UNTIED = 0.9  # With a smaller share of distinct values, a density could gain without bound on the ties.
UPDATES = 4  # Of the weights, in one step of the stage. Each is too quick to be worth a report or a checkpoint.
OBJECTS_PER_SCENE = 2  # Objects are drawn one by one, so many for each scene of the batch size.
NETWORK_RATE, EXISTENCE_RATE, DIRECTION_RATE = 2e-2, 6e-2, 8e-2  # The gates must be slower than the networks settle.
FIXED_GATES = 0.15  # The share of the stage in which gates wait, while the networks learn every set of causes.
SETTLED = 0.1  # A gate whose chance is this near to 0 or 1 seldom turns back.
LARGEST_LOGIT = 5.0  # A gate that saturated further could not turn back.
FIRST_LOGIT = 2.0  # Nearly every pair starts joined, one way or the other.
LARGEST_FLIP = 8.0  # Nats that one object may say about one gate, so that an outlier cannot close it.
EARLIER_STRENGTH, REQUIRED_STRENGTH = 1e3, 1e6  # They outrank every chance when cycles are broken.

# Parent-set selection.
SCREENED_FEATURES = 7  # Of each number, in the first screen of all causes at once.
INTERACTING = 5  # Products are tried among this many of the strongest causes,
VARIANCE_CAUSES = 3  # and among this many that move only the effect's square, as the factors of a product do.
PRODUCT_FEATURES, PRODUCT_LEVELS = 3, 8  # The smoothest features of a number, and the commonest levels, in products.
MOST_COLUMNS, MOST_LOGIT_COLUMNS = 96, 32  # In one mechanism. A softmax takes a Gram matrix per level and step.
CLEAR_CAUSE = 4  # A cause whose gain in the screen is this many penalties is tested only in the final selection.
INDICATOR_VARIANCE = 0.01  # The least residual variance of a level's indicator, which keeps its gain finite.
COLUMN_PENALTY = 2.5  # Per column, besides 1 per output: about BIC on a thousand rows.
SCREEN_LENIENCY = 3  # The screen divides a cause's penalty by this, since it only proposes.
NUMBER_COLUMNS = 20  # The columns of a number's mechanism that share one `min_gain`.

# Networks and causes of spread.
MISFIT = 0.01  # Per object. Where extensions gain no more than this for any attribute, splines alone are searched.
SCALE_FEATURES, ADDITIVE_FEATURES = 5, 3  # Of a number, in a log scale, and beside a kernel while that is fitted.
FEWEST_UNITS, UNITS_PER_PAIR = 48, 12  # A network has that many for each ordered pair of its inputs,
UNIT_BUDGETS = (3e7, 3e8)  # while rows × units², the cost of a fit, stays within this: in the search, and at its end.
MOST_INPUTS = 12  # Up to so many allowed causes are all offered to a final network.
KERNEL_ROWS, FEWEST_KERNEL_ROWS = 1000, 100  # On which they are fitted: enough for a handful of parameters.
KERNEL_STEPS, KERNEL_TOLERANCE = 12, 2e-3  # Of L-BFGS, and the gradient per row at which it stops sooner.
KERNEL_JITTER = 1e-5  # Smaller eigenvalues of a kernel are lost to float32.
RELEVANCES, LEAST_RELEVANCE = (0.02, 4.0), 0.05  # A length scale of 20 standard deviations bends nothing.
NOISE_SHARES = (1e-4, 0.2, 1e3)  # The least, the first and the greatest variance of the noise, over the kernel's.
WARP_OFFSETS = (1 / 256, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2)  # Over the edge's distance from the mean.

# Fitting.
RIDGE, LOGIT_RIDGE = 0.05, 0.1  # On orthonormal features: a small fraction of one row.
REWEIGHTINGS = 3  # Of least squares, with Cauchy weights,
CAUCHY_SCALE = 2.0  # whose scale is this many mean absolute residuals,
HEAVY_TAILED = 2.5  # while E r² / (E |r|)² exceeds this. It is 1.57 for normal noise, and 2 for Laplace.
SCALE_STEPS = 2  # Of Fisher scoring for the log scale, after each reweighting.
COMPLETIONS = 6  # Of the values at a floor. With half of them there, each takes off about a third of the error.
SCALE_SLOPE_CHI2 = 40  # The Wald statistic at which the noise's scale follows the location: over 6 errors.
FLAT_MECHANISM = 1e-3  # The variance of the location below which it has no slope to estimate.
FINEST_RESIDUAL = 1 / 8  # The least mean absolute residual, as a share of the resolution.
BANDWIDTHS = (2.4, 5.0, 8.0, 14.0, 24.0, 40.0, 1e6)  # Of the noise's histogram, in bins. The widest gives a normal.
STRAY = 1.0  # Values that may lie beyond each end of the noise, so that the end is not an outlier's.
NEWTON_STEPS, WARM_NEWTON_STEPS = 7, 2  # Of a softmax regression, from 0 and from an earlier fit.
BINARY_DAMPING, DAMPING = 0.5, 0.65  # Each level steps as if the others stood still, which overshoots by up to 2.
LARGEST_STEP = 4.0  # In logits.
FAR_OUT_CURVATURE = 0.1  # Where a cause is far out the chances saturate, and their own curvature allows any step.

# The order search.
ORDER_SWEEPS = 6  # It usually ends after two.
PAUSES_PER_STEP = 10  # Attributes or edges between two signs of progress: some seconds, with networks.
LEAST_MOVE = 1.0  # The net gain for which an attribute moves, so that rounding moves none.

# Relations, by structural EM.
SEARCH_ROUNDS = 3  # Of adding and revising relations.
MOST_RELATIONS = 8
RELATION_EDGES = 2  # A relation's penalty, in edges that hold for every object.
EM_STEPS, ADOPTION_STEPS, FINAL_STEPS = 4, 3, 2  # After a move, after a new order, and after the edge tests.
OVERRELAXATION = (0.6, 1.6)  # The bounds of the factor that carries a posterior on the way that it was moving.
MOVE_ROUNDS = 6  # Of selecting equations and EM, in which a move must pay off.
CLOSE_REVERSAL = 0.1  # Per related pair: within this, a relation and its reverse get twice the rounds.
SHARPENING = 3  # The power that then pushes each pair towards its likelier direction.
PATIENCE = 3  # Proposals that may fail in a row before no more are tried.
PROPOSAL_BINS, COARSE_BINS = 12, 4  # Per side of the contingency tables: for tight and for loose relations.
NOTABLE = 4.5  # Standard deviations by which a table must depart from independence to be worth a try.
VALLEY = 0.5  # By which a density must dip between two peaks for them to count as modes.
RATE_PRIOR = 50  # Objects' worth of the overall rate in the rate of each size of scene.
LEAST_FREE = 0.002  # The least prior share of objects with no parent, which keeps the odds finite.
SAME_EDGES_DOUBT, OTHER_EDGES_DOUBT = 1 / 2, 1 / 8  # The penalty per nat of entropy over a pair's predicate.

# Hidden causes, by stochastic EM.
TIGHT = 4.0  # A relation that stands in for a hidden cause can gain 2 or 3 times what one normal factor does.
MOST_INCOMPLETE = 1 / 3  # With a greater share of objects that have a gap, none is sought.
FIRST_SHARED, MOST_SHARED = 0.2, 0.98  # EM leaves a lower intraclass correlation slowly, and a higher is exact.
HIDDEN_ROUNDS, IMPUTATIONS = 2, 2  # Searches for a new cause's effects, and the draws and refits after each.
NOISE_LOSS = 0.25  # An edge is suspect if its cause's noise alone loses less than this share of its gain.
FACTOR_SHARE = 0.3  # Of the gain of a group's edges, which the correlations of its noise must have.
SHARED_STEPS = 7  # Of EM for a cause within an object, after each selection of its effects' equations.
FIRST_LOSS = 0.75  # It is given up if, without the group's edges, it loses this share of their gain.

# Missing and rounded values.
MOST_PREDICTORS = 12  # Features in the model of whether a variable is observed.
FEW_GAPS = 0.02  # A share of selective gaps that leaks less than a mechanism of the wrong form does.
LEAST_CHANCE = 0.15  # Of being observed, as a share of the mean chance. It bounds the weights, and so their variance.
COARSE = 0.3  # A step of this share of the noise's scale adds over 1% to its variance, and is modelled as rounding.
LEAST_CORRECTED = 0.04  # Of the residuals' variance, when that of rounding is taken off.
LEAK_MARGIN = 2.0  # The formulas assume even errors of rounding and a normal selection; real ones leak more.
LARGEST_LEAK = 0.5  # A squared partial correlation. Beyond it the first-order formula says nothing.

# Regimes.
LEAST_CHANGE = 0.02  # Per object, to count as another mechanism: a shift of a fifth of the noise. Misfit gives less.
REFERENCE_REGIMES = 4  # The largest, which are tried as the usual one. Where changes are sparse, one of them is.
REPLICATES = 8  # Regimes that show how far regimes drift. The furthest in every so many may be a real change.
MOVED_ERRORS = 3.5  # Standard errors by which a regime moves a mean or a spread. Chance gives that once in 1,000.
NEGLIGIBLE_SLOPE = 0.1  # In standard deviations. A regime refutes an edge if it shows the slope to be less,
CAUSAL_SHARE = 0.25  # and less than this share of the correlation, so that a faint edge is not refuted for faintness.

# Permutation tests.
WEAK_EDGE = 0.05  # Per row. A stronger cause is not tested, for it may have no noise of its own to pass on.
