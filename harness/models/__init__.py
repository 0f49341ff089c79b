"""Networks, their seeded weights, and the float64 reference that answers are checked against."""
