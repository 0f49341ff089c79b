"""Pairs the points of two sides, and judges each pair."""
