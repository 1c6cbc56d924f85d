"""What is set aside before a graph is sought: repeats, outlying cells, and scenes that their neighbours imply."""
