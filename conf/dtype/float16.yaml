name: float16
logit_tolerance: 0.1
gradient_tolerance: 0.5
