#!/bin/sh
# Installs the probelight CLI on Linux or macOS: install.sh [FOLDER], by default ~/.local/bin.
# PROBELIGHT_DOWNLOADS names another place that holds the release's files.
set -eu

version='@VERSION@'
published_at='@URL@'

fail() {
  echo "install.sh: $1" >&2
  exit 1
}

# A script that was cut off on its way does nothing, since this is called only in its last line.
main() {
  folder=${1:-$HOME/.local/bin}
  url=${PROBELIGHT_DOWNLOADS:-$published_at}
  [ -n "$url" ] || fail "set PROBELIGHT_DOWNLOADS to the URL of the release's files"
  os=$(uname -s | tr '[:upper:]' '[:lower:]')
  arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  archive=probelight-$version-$os-$arch-cli.tar.gz

  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  curl -fsSL -o "$scratch/sums" "$url/SHA256SUMS"
  wanted=$(awk -v name="$archive" '$2 == name { print $1 }' "$scratch/sums")
  [ -n "$wanted" ] || fail "this release has no CLI for $os on $arch"
  curl -fsSL -o "$scratch/$archive" "$url/$archive"
  sum=$(sha256sum "$scratch/$archive" 2>/dev/null || shasum -a 256 "$scratch/$archive")
  [ "${sum%% *}" = "$wanted" ] || fail "the checksum of $archive is not the published one"

  tar -xzf "$scratch/$archive" -C "$scratch" probelight
  mkdir -p "$folder"
  install -m 755 "$scratch/probelight" "$folder/probelight"
  ln -sf probelight "$folder/kubectl-probelight"
  echo "Installed probelight $version in $folder."
  case ":$PATH:" in
    *":$folder:"*) ;;
    *) echo "Add that folder to your PATH." ;;
  esac
}

main "$@"
