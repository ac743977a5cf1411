#!/usr/bin/env bash
# Holds the libraries' functions and public types to the baselines in api/.
# Usage: abi.sh check|renew BUILD_FOLDER. Exits with 77 if the check cannot be made.
set -euo pipefail
build=$(realpath "$2")
cd "$(dirname "$0")/../.."
command -v abidw >/dev/null || { echo "abigail-tools is not installed" && exit 77; }
current=$(mktemp)
trap 'rm -f "$current"' EXIT

for library in libkiln libkiln_conformance; do
  [[ $(readelf -S "$build/$library.so") == *.debug_info* ]] || { echo "the build has no debug information" && exit 77; }
  abidw --headers-dir include --drop-private-types --exported-interfaces-only --drop-undefined-syms \
    --no-architecture --no-comp-dir-path --no-corpus-path --no-elf-needed --no-parameter-names --no-show-locs \
    --short-locs --type-id-style hash "$build/$library.so" >"$current"
  if [[ $1 == renew ]]; then
    cp "$current" "api/$library.abi"
  elif ! abidiff --harmless "api/$library.abi" "$current"; then
    echo "The ABI of $library has changed. If programs built before still work, record it with ./dev abi."
    exit 1
  fi
done
