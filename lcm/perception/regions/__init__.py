"""Objects from the boxes or masks that the user gives. `measurement` and `thresholds` import no torch."""
