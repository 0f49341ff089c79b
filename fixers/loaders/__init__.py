"""Models of dyld, glibc's loader and musl's. All that differs between them is in the module of each."""
