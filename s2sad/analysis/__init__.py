"""Facts about typed IR: aliases and writes, activity, shapes."""
