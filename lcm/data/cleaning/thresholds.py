"""Every threshold of cleaning, each with its reason."""

FALSE_ALARM = 1e-3  # The chance, about, that one test takes something of clean data for dirt.
FEWEST_IN_STRATUM = 20  # Scenes of one regime and intervention. Fewer have no deciles or spread of their own.

# Outliers. A spread is the distance from the median to the decile on that side.
DECILE = 0.1  # Twice the share of cells that may be spoilt, so that they cannot move it far.
INNER_FENCE = 3.0  # Spreads past the decile: 5 standard deviations of a normal, and 0.08% of an exponential tail.
EXCESS = 4.0  # A tail is crowded if this many times more cells pass that than an exponential tail gives.
CROWDED_FENCE = 1.5  # The fence then, as in Tukey's boxplot: errors reach the bulk, and a few real values cost less.
OUTERMOST_FENCE = 100.0  # Spreads. What lies further out cannot share one scale with the rest, whatever explains it.
SPIKE = 10  # A value is a point mass if it is this many times as frequent as each of the values next to it,
SPIKED_VALUES = 7  # in a column with at least so many values. With fewer, any frequencies are natural.
ZERO_REACHES = (1e-5, 0.05)  # Of the values' usual size: where those lie that a unit made 30 or more times too small,
SPIKE_SCORE = 3.0  # if they exceed `EXCESS` times the density beside them by so many standard errors.
NEIGHBOURS = 10  # In another variable's order. A cell is explained if most of them are outlying too.
FEWEST_IN_TAIL, TAIL_DEGREE = 10, 4  # Scenes with an outlying cell that a χ² needs, and its polynomials of a rank.
BREAK = 3.0  # A tail has ended where the next value is this many times as far from the median.
ENRICHED = 2.0  # A point mass is a real value if its cells' neighbours hold it this many times as often as all do.

# Repeats.
FEWEST_DISTINCT = 20  # Objects. Fewer are the cells of a small design, not repeats.
NEAR_MISS_ODDS = 4.0  # Equal pairs per pair that differs by one step of one variable. Chance gives about 1/2.
CHANCE_COPIES = 0.2  # An object that independent variables would give more often than this may recur by chance.
CONTINUOUS_VALUES = 32  # A variable with more values can show that two scenes are nearly the same.
PROBES = 400  # Scenes whose neighbours are examined first. They miss near repeats in under 1% of the data.
LARGEST_CLUSTER, CLUSTER_SHARE = 256, 0.1  # Of near repeats, in scenes and of all scenes. A larger one is a mode.
FALSE_DISCOVERIES = 0.05  # Among the scenes that are taken for near repeats, once there certainly are some.
WIDESPREAD = 0.2  # If this share of the scenes are in clusters, the others are matched by those clusters' radius.
CLUSTER_GAP = 2.0  # The next scene lies at least this many times as far as a cluster's median member.

# Serial dependence.
SIGNIFICANT_LAG = 4.5  # Standard errors of an autocorrelation.
QUIET_LAGS = 10  # The autocorrelation has ended after so many lags in a row that are not significant.
LEAST_INFLATION = 1.1  # Scenes whose dependence raises no variance by this factor count as independent.
PEAK = 0.7  # Interleaved series have their period at the first lag with this share of the highest peak.
REDUNDANT = 0.35  # Scenes are thinned to the lag at which their own noise correlates less: 1/e.
FEWEST_KEPT = 150  # Thinning leaves so many scenes, for mechanisms cannot be fitted to a handful.
BLOCK_LENGTH = 5.0  # Autocorrelation times, so that most of the dependence lies within blocks.
FEWEST_BLOCKS, MOST_BLOCKS = 10, 100  # Two for each fold; and enough for standard errors within 10%.
LARGEST_GROUP = 0.55  # A group with more of the scenes is cut into blocks, for the rest could not predict it.
SILL_LAG, SHORTEST_SILL_LAG = 0.01, 4  # Where a sorted file's variogram is read: as a share of a run, and in scenes.
SILL_RISE = 0.2  # The share of the variogram by which it may still rise there, besides what a trend gives,
TREND_STEEPNESS = 10.0  # whose squared slope may be this many times that of the sorted column itself.
SHORTEST_PASS = 12  # Different keys, on average, between two starts of a sorted order. Chance gives 2.
