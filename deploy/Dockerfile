# From the repository's root: docker build --file deploy/Dockerfile --tag holdfast .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --locked --release && strip target/release/holdfast

FROM debian:bookworm-slim
# For backups to an object store.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/holdfast /usr/local/bin/
RUN install --directory --owner=10001 --group=10001 --mode=0700 /data
USER 10001:10001
ENV HOLDFAST_BIND=* HOLDFAST_DIR=/data/holdfast
VOLUME /data
EXPOSE 6379 9479 16379
ENTRYPOINT ["holdfast"]
