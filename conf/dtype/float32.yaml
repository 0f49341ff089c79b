name: float32
logit_tolerance: 2e-4
gradient_tolerance: 5e-2
