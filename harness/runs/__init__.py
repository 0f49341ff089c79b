"""One run: prepare it, supervise its worker, judge it and record it."""
