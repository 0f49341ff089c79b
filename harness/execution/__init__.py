"""Plans a sweep, and starts, watches and judges its workers."""
