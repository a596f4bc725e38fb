# Nominal figures. `xfleet estimate --profile FILE --fit` measures a device of your own.
# Frequency is in MHz, bandwidths in KB/s, and memory in bytes.
CPU:0: {num_cores: 16, frequency: 2800, bandwidth: 100e6}
GPU:0:
  model: NVIDIA T4
  num_cores: 40
  frequency: 1590
  bandwidth: 320e6
  memory_size: 16e9
  link_bandwidth: 16e6
  environment: {architecture: "7.5"}
