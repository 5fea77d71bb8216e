"""Mathematical functions, written in the scalar language so that they vectorise.

None relies on a fused multiply-add, unless it says so.
"""
