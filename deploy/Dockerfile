# From the repository's root:  docker build -f deploy/Dockerfile -t probelight:dev .
# `cargo xtask image` makes the same image without a container engine.
FROM rust:1.95.0-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo xtask image --output /image.tar \
    && mkdir /rootfs \
    && tar -xOf /image.tar layer.tar | tar -xC /rootfs

FROM scratch
COPY --from=build /rootfs /
ENV PATH=/usr/local/bin:/bin
USER 65532:65532
CMD ["probelight"]
