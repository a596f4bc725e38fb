# Nominal figures. `xfleet estimate --profile FILE --fit` measures a device of your own.
# Frequency is in MHz, bandwidths in KB/s, and memory in bytes.
CPU:0: {num_cores: 8, frequency: 3000, bandwidth: 50e6}
