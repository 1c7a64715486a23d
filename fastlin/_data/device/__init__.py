"""Dense arrays on a GPU or another device, which are accessed through the array API standard."""
