kiln_add_test(tensor PER_DEVICE INTERNAL tensor.c)
