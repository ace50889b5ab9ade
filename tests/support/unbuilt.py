"""The forms of the language that the property tests do not draw, since they cannot run yet."""

import os

UNBUILT = os.environ.get("UNBUILT", "subscripts scatters updates names moments sorts").split()


def built(form):
    return form not in UNBUILT
