double doubled(double value) { return 2 * value; }
