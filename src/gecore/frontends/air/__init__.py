"""GE's .air files: a graph as built, encoded as its protobuf message ModelDef."""
