"""Published data sets, whose units and geometry are known: one module each."""
