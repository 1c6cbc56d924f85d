"""Every threshold of the sprite encoder, each with its reason.

Lengths are in pixels of the working frame. Colours lie in [0, 1], and a *pixel* of error is one of typical contrast.
"""

# The calibration set, in scenes. It bounds the time and memory of the fits in closed form.
CALIBRATION_SCENES, ANNOTATED_SCENES = 512, 1024
PROBED_SCENES, REDRAWN_SCENES = 64, 256  # To measure how much a latent shows, and how well a drawing is read back.

# Backgrounds.
TOLERANCES = (0.3, 0.15, 0.08, 0.04, 0.02, 0.02)  # The colour error of an outlier, annealed to avoid local minima.
INLIER_MEDIANS = 6  # Times a scene's median squared error, added to the tolerance so that noise is no outlier.
PROBED_PIXELS = 400  # They decide a scene's code: over 30 for each component.
NEEDED_SHARE, NEEDED_STEP = 0.97, 2e-4  # A component must cut the median error by both, as one for objects would not.
VISIBLE_COMPONENT = 5e-4  # An eighth of a grey level. A fainter component is rounding.
OBJECT_DISTANCE, OBJECT_MEDIANS = 0.08, 3  # A pixel that is off by this, plus so many median errors, is an object's.
FOREGROUND = 0.25  # Of the contrast: above a faint shadow, and below an object.

# The working frame.
LARGEST_BACKGROUND, FRAME_SIDES = 128, (32, 96)  # Sides of a square of equal area. The cost of a step grows with it.
SMALL_OBJECT, SMALL_QUANTILE = (45, 110), 0.1  # The area that suits the glimpse, for this quantile of the patches.
LEAST_RESCALING = 0.12  # A smaller change of scale is not worth the blur and the time of resampling.

# Detection.
CANDIDATE = -1.5  # The logit above which a peak is decoded. It is lenient, since the reconstruction then decides.
PEAK_WIDTH, SAME_OBJECT = 1.5, 3.0  # The target's standard deviation, and twice that: a nearer peak is the object's.
MOST_OBJECTS = 255  # In a scene at inference: as many as a mask of bytes can number.
SURPLUS_MARGIN = 3  # A prior on the count: an object past the most that training saw needs this many times the gain.
BOOTSTRAP_STEPS = 100  # In which saliency stands in for the untrained detector.
DARKEST_SHADOW = 0.45  # The least factor on the background that still passes for a shadow.
SHADOW_DISCOUNT, SHADOW_TINT = 0.15, 2.5  # A darker background is weak evidence of an object, and a tinted one strong.
FAINT_SHADING = 0.008  # The mean shading below which the data is taken to have no shadows.
EDGE_ERROR, NOISE_MEDIANS = 0.15, 2  # Errors up to their sum are misplaced edges and noise, not a missed object.
POOLING_CELLS = 1.25  # The standard deviation over which errors are pooled: the size of a small object.

# Losses. The weights are in pixels of error.
PIXEL = 0.01  # The loss of one, which makes the terms comparable with the structural model's nats.
MIXTURE_WEIGHT, LABEL_WEIGHT = 0.25, 5  # Enough to sharpen masks and separate labels, and less than an object's area.
FRAME_WEIGHT, REST_WEIGHT = 100, 0.01  # The canonical frame is a constraint; the pull to 0 only breaks ties.
FIRST_CODE_COST = 0.1  # The share of `code_cost` at step 0 (KL annealing). A code penalised early is never used.
CONSISTENCY_WEIGHTS = {"centre": 4, "radius": 8, "shade": 1, "code": 1}  # About the pixels that a unit of each moves.
CONSISTENCY_LABEL_WEIGHT, CONSISTENCY_HUBER = 2, 0.2  # Errors beyond the latter count linearly, as occlusion's should.
CONSISTENT_VISIBLE = 0.4  # The share of an object that must show for the encoder to be held to it.

# Which objects are trusted.
COLOUR_OUTLIER = 0.05  # The error at which a pixel's weight in its object's colour halves. Edges blend with others.
TRUSTED_VISIBLE, TRUSTED_ERROR = 0.6, 0.25  # With less showing, or a larger mean error, size and place are guesses.

# Whether slots have bound to objects. Runs that fail lie far beyond these shares, and those that succeed far within.
LEAST_EXPLAINED, LEAST_TRUSTED, MOST_MISCOUNTED = 0.5, 0.4, 0.3
CHECKED_OBJECTS = 1_000  # They give each share to about 0.015, and also score the labels.

# The readout without annotations.
LEAST_SPREADS = (0.0, 0.0, 0.003, 0.01, 0.03, 0.03, 0.6, 0.6, 0.6)  # By attribute. Less is the encoder's own noise.
SPREAD_QUANTILE, SPREAD_FACTOR = 0.6, 1.2  # This quantile of |deviation|, times this, is a normal's deviation.
LEAST_SCENE_SPREAD, LEAST_NOVELTY = 0.004, 0.3  # A grey level; and of its spread, or it only bends an earlier latent.
SAME_READING = 2  # The distance within which an object and the reading of its drawing are the same.

# The readout from annotations.
FEWEST_ANCHORS = 30  # Annotated objects. Fewer cannot choose among the inputs.
SCENE_CODES = 4  # The leading components of the background, from which an object's attribute may be read too.
MISMATCH = 9.0  # The most that one attribute, or the label, can cost a match: three standard errors, squared.
MOST_LEVELS, LEVEL_REPEATS = 6, 4  # A number with so few values, each seen so often, is read as the nearest of them.
FOLDS = 5  # Of the cross-validation that scores it. Each fit has 80% of the annotations, so scores are a little low.
