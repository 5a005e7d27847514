"""Tasks that use whole agents and runs: loading, tuning, exporting, filming, plotting and comparing."""
