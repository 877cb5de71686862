"""The fused ops inside real models: their names, their saved forms and their training."""
