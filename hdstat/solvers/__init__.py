"""Array numerics that two or more families use."""
