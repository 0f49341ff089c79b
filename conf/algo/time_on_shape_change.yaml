name: time_on_shape_change
