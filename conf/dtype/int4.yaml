name: int4
