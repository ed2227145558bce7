# Pushing a tag such as v0.1.0 publishes the image and drafts a release.
# Repository settings: the variables IMAGE_REPOSITORY (host/path) and REGISTRY_USER, and the secret
# REGISTRY_PASSWORD. Without the last two, it logs in with the workflow's own token.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMAGE: ${{ vars.IMAGE_REPOSITORY }}

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The archives' programs need a glibc at least as new as the one they are built with.
    container: rust:1.95.0-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: cargo xtask dist --image "${IMAGE:?set the variable IMAGE_REPOSITORY}"
      - name: Check that the tag is this version
        run: test -f "target/dist/probelight-${GITHUB_REF_NAME#v}.tgz"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist

  cli:
    strategy:
      matrix:
        include:
          - {runner: macos-15, platform: darwin-arm64, target: aarch64-apple-darwin}
          - {runner: macos-15, platform: darwin-amd64, target: x86_64-apple-darwin}
          - {runner: windows-2022, platform: windows-amd64, target: x86_64-pc-windows-msvc}
    runs-on: ${{ matrix.runner }}
    env:
      # So that it needs no Visual C++ runtime.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install
      - run: rustup target add ${{ matrix.target }}
      - run: cargo install --locked --path cli --bin probelight --target ${{ matrix.target }} --root built
      - name: Try it
        if: matrix.platform != 'darwin-amd64'
        run: built/bin/probelight why --from cli/tests/data/webhook-outage.jsonl
      - uses: actions/upload-artifact@v4
        with:
          name: cli-${{ matrix.platform }}
          path: built/bin

  publish:
    needs: [build, cli]
    runs-on: ubuntu-24.04
    permissions:
      attestations: write
      contents: write
      id-token: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: built
      - run: >-
          cargo xtask gather built
          --url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - uses: anchore/sbom-action@v0
        with:
          file: Cargo.lock
          format: spdx-json
          output-file: target/dist/probelight.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - run: cd target/dist && sha256sum probelight.spdx.json >> SHA256SUMS
      - uses: actions/attest-build-provenance@v2
        with:
          subject-checksums: target/dist/SHA256SUMS
      - uses: actions/attest-sbom@v2
        with:
          subject-path: target/dist/*.tar.gz
          sbom-path: target/dist/probelight.spdx.json
      - name: Publish the image
        env:
          LOGIN: ${{ vars.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          printenv PASSWORD | docker login "${IMAGE%%/*}" --username "$LOGIN" --password-stdin
          for arch in amd64 arm64; do
            docker load --input "target/dist/probelight-image-$version-$arch.tar.gz"
            docker tag probelight:dev "$IMAGE:$version-$arch"
            docker push "$IMAGE:$version-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE:$version" "$IMAGE:$version-amd64" "$IMAGE:$version-arm64"
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" target/dist/* --repo "$GITHUB_REPOSITORY" --draft --generate-notes
