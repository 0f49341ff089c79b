"""Models of dyld and of glibc's loader: which file would each name lead to?"""
