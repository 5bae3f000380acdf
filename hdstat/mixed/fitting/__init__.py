"""From a design to an estimate: lay the rows out for the engine, and run it."""
