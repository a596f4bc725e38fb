# Nominal figures. `xfleet estimate --profile FILE --fit` measures a device of your own.
# Frequency is in MHz, bandwidths in KB/s, and memory in bytes.
CPU:0: {num_cores: 16, frequency: 2800, bandwidth: 100e6}
GPU:0:
  model: NVIDIA A100 40 GB
  num_cores: 108
  frequency: 1410
  bandwidth: 1555e6
  memory_size: 40e9
  link_bandwidth: 32e6
  environment: {architecture: "8.0"}
