# xfleet run gs://BUCKET/logs --output gs://BUCKET/out --config configs/dataflow.yaml \
#     --project PROJECT --temp_location gs://BUCKET/tmp
runner: DataflowRunner
region: us-central1
max_num_workers: 50

# A file takes up to 300 MB plus twice its size. Dataflow runs one process a core, so one thread
# each and 8 GB a core is enough for files of 3 GB.
machine_type: n2-highmem-4
number_of_worker_harness_threads: 1
disk_size_gb: 50
