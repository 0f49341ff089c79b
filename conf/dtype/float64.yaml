name: float64
logit_tolerance: 1e-10
gradient_tolerance: 1e-9
