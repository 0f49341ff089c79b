"""Child processes that are limited, logged, and leave nothing behind."""
