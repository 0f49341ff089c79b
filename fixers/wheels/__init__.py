"""Unpacking and packing wheels, and vendoring libraries into them."""
