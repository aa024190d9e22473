# The operator, and the agent that members' pods copy into the vendor's image.
FROM rust:1-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release -p quorate --bin quorate
# Static, so that it runs whatever C library that image has.
RUN cargo rustc --locked -p quorate-agent --bin quorate-agent --release -- -C target-feature=+crt-static

FROM debian:trixie-slim
COPY --from=build /src/target/release/quorate /src/target/release/quorate-agent /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/quorate"]
