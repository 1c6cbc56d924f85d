"""Every threshold of the region encoder, each with its reason."""

# Measuring one image.
CORE = 0.8  # Of the ellipse inside a box. Most of this part lies on the object, even on a ring or a triangle.
SURROUNDING = 4  # A box with this many times the area lies around an object, as a person's does around a tie.
LEAST_CLEAR = 0.2  # The share of that ellipse which no other box may cover, if its colour is to be the object's own.
COLOUR_PIXELS = 2**14  # A median of this many evenly spaced pixels is within a level of that of all.
SLACK = 1.0  # Pixels within which two edges coincide: VOC counts from 1, and polygons are rounded.

# Completing what is hidden.
FEWEST_EXAMPLES = 10  # Objects in full view, from which a label's shape is estimated.
RIGID = 0.1  # The largest spread of log(width / height) at which one side tells the other.
SHORT = 2.0  # Spreads by which a box must be too short before it is lengthened.
LEAST_VISIBLE = 0.6  # Of an object's area. With less, the side that was taken as whole is seldom so.

# What the graph is learnt from.
CALIBRATION_OBJECTS = 10_000  # To estimate shapes, the margin and the spreads.
MARGINS = 201  # That are tried along each side: steps of a pixel in an image of 400.
QUANTILES = 256  # That stand for a marginal distribution.
GREY = 0.04  # The chroma, about ten levels, below which rounding and JPEG decide the hue.
VARYING = 0.1  # An attribute varies if this share of objects differ from their label's median by more than
LEAST_COLOUR_SPREAD = (0.015, 0.05, 0.05)  # this in hue, saturation or brightness, which shading can explain,
LEAST_SIZE_SPREAD = 0.6  # or this many pixels in size, which rounding can.
