"""The only code that knows pytest and xdist."""
