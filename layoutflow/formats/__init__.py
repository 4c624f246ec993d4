"""Table formats behind one interface: what a table holds, and how a change is committed to it."""
