"""Tables with a row per object, from files and data frames, as scenes. The importer and `lcm.fit` share it."""
