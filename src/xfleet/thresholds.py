"""Every number that decides a verdict, with its reason. Limits on input are in `limits`."""

# Outliers. A step is one if it exceeds its worker's median period by both margins.

OUTLIER_EXCESS = 0.5
"""Share of the median. In a very steady job, a tiny blip would pass the next test alone."""
OUTLIER_DEVIATIONS = 6
"""Median absolute deviations: four standard deviations, if the noise is normal."""
FEWEST_STEPS_FOR_OUTLIER = 3
"""Of two steps, nothing says which is the odd one."""
