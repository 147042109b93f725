# Builds for the platform it runs as: pass --platform linux/amd64 or linux/arm64 for the other.
FROM docker.io/library/rust:1.95-bookworm AS build
# Tests that build the image turn these down, which saves minutes.
ARG CARGO_PROFILE_RELEASE_LTO=fat
ARG CARGO_PROFILE_RELEASE_OPT_LEVEL=3
ARG CARGO_PROFILE_RELEASE_CODEGEN_UNITS=1
WORKDIR /src
COPY . .
# Naming the target keeps crt-static away from build scripts and macros, which cannot be static.
# Cargo judges freshness by mtime, which COPY preserves: without the touch, older sources would
# get the cache's newer binary. Cargo's own stripping has left megabytes of symbols in, hence strip.
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/cache,id=runner-gate-target,sharing=locked \
    target="$(rustc --print host-tuple)" \
    && touch src/*.rs \
    && RUSTFLAGS="-C target-feature=+crt-static" \
       cargo build --release --locked --bin runner-gate --target "$target" --target-dir /cache \
    && strip -o /runner-gate "/cache/$target/release/runner-gate"

FROM scratch
LABEL org.opencontainers.image.title="runner-gate" \
      org.opencontainers.image.description="Puts CI job pods on their nodes and keeps other pods off them" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY LICENSE /LICENSE
COPY --from=build /runner-gate /runner-gate
USER 65532:65532
EXPOSE 10250 8080
ENTRYPOINT ["/runner-gate"]
