"""The parts from which a pack's inference.py is put together. They import nothing of Rigbench."""
