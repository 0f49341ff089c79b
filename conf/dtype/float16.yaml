name: float16
logit_tolerance: 5e-2
gradient_tolerance: 0.3
