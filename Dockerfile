# docs/install.md says how to run it. tests/install/ runs the broker as the last stage describes it.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && strip target/release/spillway

FROM debian:bookworm-slim
# For bridges and commands that use TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /usr/share/doc/spillway/
COPY --from=build /src/target/release/spillway /usr/local/bin/
# A new volume takes this mode, which lets any UID write.
RUN install -d -m 1777 /data
ENV SPILLWAY_DATA_DIR=/data \
    SPILLWAY_STOMP=0.0.0.0:61613 \
    SPILLWAY_AMQP=0.0.0.0:5672 \
    SPILLWAY_ADMIN=0.0.0.0:8161
USER 10001:10001
VOLUME /data
EXPOSE 5672 8161 61613
ENTRYPOINT ["spillway"]
CMD ["serve"]
