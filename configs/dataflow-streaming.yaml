# xfleet watch gs://BUCKET/logs --output gs://BUCKET/out --config configs/dataflow-streaming.yaml \
#     --project PROJECT --temp_location gs://BUCKET/tmp \
#     --subscription projects/PROJECT/subscriptions/NAME
runner: DataflowRunner
region: us-central1
max_num_workers: 10
enable_streaming_engine: true

# By default a streaming worker runs a dozen threads a core, each of which could hold a file.
# Two threads and 8 GB a core is enough for files of 1.5 GB.
machine_type: n2-highmem-4
number_of_worker_harness_threads: 2
disk_size_gb: 50
