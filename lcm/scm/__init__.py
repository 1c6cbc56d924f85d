"""The structural model g_z: mechanisms, noise, and the forest of relations."""
