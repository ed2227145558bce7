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
      - run: >-
          cargo xtask dist --image "${IMAGE:?set the variable IMAGE_REPOSITORY}"
          --url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - name: Check that the tag is this version
        run: test -f "target/dist/probelight-${GITHUB_REF_NAME#v}.tgz"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: built
      - name: Gather the files
        run: |
          mkdir dist
          for folder in built/*; do
            (cd "$folder" && sha256sum --check SHA256SUMS && rm SHA256SUMS)
            cp "$folder"/* dist
          done
          cd dist && sha256sum probelight* > SHA256SUMS
      - name: Publish the image
        env:
          LOGIN: ${{ vars.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          printenv PASSWORD | docker login "${IMAGE%%/*}" --username "$LOGIN" --password-stdin
          for arch in amd64 arm64; do
            docker load --input "dist/probelight-image-$version-$arch.tar.gz"
            docker tag probelight:dev "$IMAGE:$version-$arch"
            docker push "$IMAGE:$version-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE:$version" "$IMAGE:$version-amd64" "$IMAGE:$version-arm64"
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --draft --generate-notes
