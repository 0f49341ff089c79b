name: float16
gradient_tolerance: 0.5
