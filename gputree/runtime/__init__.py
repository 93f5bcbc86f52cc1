"""What the machine offers: array libraries, devices, memory and threads. It knows nothing of trees."""
