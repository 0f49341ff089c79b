name: int8
logit_tolerance: 0.3
