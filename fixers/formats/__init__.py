"""Readers of ELF and Mach-O files. They only read, and only the few bytes that they need."""
