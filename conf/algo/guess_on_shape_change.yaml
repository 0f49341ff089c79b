name: guess_on_shape_change
