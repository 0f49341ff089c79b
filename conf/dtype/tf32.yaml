name: tf32
gradient_tolerance: 0.5
