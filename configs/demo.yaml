# What `make demo` runs. Any flag can be a setting here, and a flag on the command line wins.
inputs: [samples]
output: out/demo
