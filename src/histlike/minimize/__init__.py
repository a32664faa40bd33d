"""Newton and iminuit behind one small interface."""
