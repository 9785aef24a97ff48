"""The parts of `ObjectMap`: its table, association, fusion, visibility and loop closures."""
