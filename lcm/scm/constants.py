"""The constants of the structural model, each with its reason."""

# Basis expansions. Lengths are in standard deviations.
DEGREE = 15  # Of a number's cosine features: enough for a few bends, and cheap to select among.
QUANTILE_KNOTS, EVEN_KNOTS = 65, 33  # The first resolve the crowded part of a range, and the second its tails.
KNOT_PRIOR = 0.05  # Objects added to each knot, so that features stay bounded where the sample has a gap.
WINSORISED = 0.005  # The share of each tail that does not count towards a variable's centre and scale.
COLLINEAR = 0.01  # A feature is left out if no more of its norm than this is new.
FEW_VALUES = 6  # A number with no more values than this has no shape to fit, and is modelled as categorical.
LATTICE_REPEATS = 4  # A number whose values each occur this often, on average, lies on a lattice.
COMMON_LEVELS = 32  # A categorical variable with no more levels has a contrast for each. With more, it has as features
ENCODED_FEATURES, MOST_LEVEL_MEANS = 4, 96  # the levels' means of so many features per other variable, and in all,
LEVELS_DIFFER = 3.0  # where their χ² is this many standard deviations above its mean,
KEPT_CONTRASTS = 8  # and contrasts for so many of the commonest levels.
ABSENT_BY_CHANCE = 1e-4  # Below this chance of never being recorded on a label, an attribute is absent there.
PILED_UP, FEWEST_PILED = 0.02, 10  # The share, and number, of values at an end that make it a floor or a ceiling.
AT_LIMIT = 1e-5  # A value so near to one lies at it, but for the rounding of float32.
MOST_REGIMES, FEWEST_IN_REGIME = 128, 10  # The commonest regimes have an indicator each, if each fold has 2 objects.
NO_MASS = 1e-9  # A level with a smaller share was not in the sample.
FARTHEST = 1e6  # Values are held within this, so that a product of two stays finite in float32.
FINEST = 0.02  # The finest resolution. It keeps the likelihood of an exact function finite.

# Noise.
BINS = 256  # Of the histogram over the noise's quantiles. They place the edge of a uniform to 1% of its range.
NARROWEST = 0.2  # A scale that follows the location stays above this share of its typical size, and so positive.
LARGEST_LOG_SCALE = 7.0  # Either way, in standard deviations: a cause that is far out cannot make a scale overflow.
LARGEST_LOG_RATIO = 20.0  # Of a warped value, whose inverse would overflow on the heavy tails of the noise.
HEAVY_TAILS = 0.003  # The height added to a normal density, so that one outlier cannot decide a comparison.
VALLEY_RANGE = (0.05, 0.95)  # Quantiles between which modes are sought. Beyond them a histogram is too thin.
RECOMPOSED_TAIL = 0.01  # Noise that is carried into a new scene is kept this far from the ends of its distribution.

# Hidden causes.
HIDDEN_RANGE = 3.0  # Standard deviations that a grid reaches either way.
WIDE_NODES = {"scene": 49, "object": 25}  # Steps of 1/8 miss no mode. One object's posterior is broader.
DRAWN_NODES, NARROW_NODES = 15, 29  # They resolve one mode: well enough for a draw, and for a likelihood that is shown.
HIDDEN_FEATURES = 6  # Its values are estimates, which cannot show sharp bends.
TILED_OBJECTS = 16_000  # That are scored at once, over all nodes.

# Relations.
SIZES = 33  # Scenes of up to SIZES − 1 objects have a rate of relations of their own; larger ones share the last.
LARGEST_LOG_WEIGHT = 300.0  # Keeps the exponentials of log weights within float64.
MOST_PADDED_TRIPLES = 2**28  # Scenes × slots³ in a batch. The sum over forests keeps about 3 bytes for each.
ASSERTED = 1 / 3  # The least posterior of an asserted parent: about half the usual F1, which maximises it.

# The objective.
ABSENT_SLOPE = 0.02  # A root-mean-square slope below this closes no cycle, so that h can reach exactly 0.
PERRON_SHIFT, PERRON_SQUARINGS = 0.1, 16  # The shift makes a component aperiodic, so that its 2¹⁶-th power converges.
LARGEST_RHO = 1e6  # Beyond it the penalty's gradient drowns the likelihood's in float32.
