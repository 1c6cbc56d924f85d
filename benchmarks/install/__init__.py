"""The demo, installed outside the checkout."""
