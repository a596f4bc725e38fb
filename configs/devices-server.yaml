# Nominal figures. `xfleet estimate --profile FILE --fit` measures a device of your own.
# Frequency is in MHz, bandwidths in KB/s, and memory in bytes.
CPU:0: {model: AMD EPYC 7763, num_cores: 64, frequency: 2450, bandwidth: 204.8e6}
