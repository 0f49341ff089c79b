name: bfloat16
gradient_tolerance: 0.5
