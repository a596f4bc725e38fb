# A worker image with xfleet installed, for --sdk_container_image. Its Python and Beam must be the
# versions that launch the job.
ARG BASE=apache/beam_python3.11_sdk:2.78.0
FROM ${BASE}

COPY . /tmp/xfleet
RUN pip install --no-cache-dir '/tmp/xfleet[gcp,aws]' && rm -rf /tmp/xfleet
