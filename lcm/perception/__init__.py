"""Images to objects and back: g_e, f_d and f_c."""
