# A worker image with xfleet installed, for --sdk_container_image. `make image` builds it on Beam's
# image for the Python and the Beam that will launch the job, since the workers must have the same.
ARG BASE
FROM ${BASE} AS wheel

# .dockerignore lets in only the package. This stage is left behind.
COPY . /xfleet
RUN pip wheel --no-deps --wheel-dir /wheel /xfleet

FROM ${BASE}
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir "$(echo /wheel/*.whl)[gcp,aws]" \
    "apache-beam==$(python -c 'import apache_beam; print(apache_beam.__version__)')"
