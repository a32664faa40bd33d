"""From the shapes of a workspace to the programs and parts of `engine.shapes`."""
