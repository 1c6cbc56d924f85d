"""The results of a run: metrics, graph files and the HTML report."""
