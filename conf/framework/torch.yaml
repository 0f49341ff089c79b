name: torch
version: null
env: {}
