"""Custom ops: `@flow.op`.

`trace` runs the user's definition on symbolic `elements`, which record it as `terms`. For given
shapes, `domain` infers the range of each subscript, and `to_graph` builds the IR. `autodiff`
derives the gradient. `user_op` puts these together as an `Op`, the record that built-in ops have.
"""
