#!/usr/bin/env bash
# Runs a kernel through each way to get Kiln, from outside the checkout.
#   consumers.sh BUILD_FOLDER   installs that build, and tries find_package and pkg-config
#   consumers.sh WHEEL          installs that wheel, and runs the README's examples
#   consumers.sh                builds the last commit afresh for each route, and deletes the sources and the build first
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/../..")
given=${1:+$(realpath "$1")}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$checkout/examples/embed" "$checkout/examples/kernels/add.kiln" .
unset LD_LIBRARY_PATH PYTHONPATH
export CMAKE_GENERATOR=Ninja KILN_CACHE=off KILN_TUNING=off

fail() {
  echo "FAILED  $*"
  exit 1
}

quietly() {
  "$@" >log 2>&1 || { cat log && fail "$*"; }
}

# adds ROUTE COMMAND...
adds() {
  local output
  output=$("${@:2}") || fail "$1"
  [[ $output == "11 22 33" ]] || fail "$1 printed '$output'"
  echo "ok      $1"
}

# searches_safely ROUTE FILE...
searches_safely() {
  quietly readelf --dynamic "${@:2}"
  ! grep -oP '\((RUNPATH|RPATH)\).*\[\K.*(?=\])' log | tr : '\n' | grep -vE '^(/|\$ORIGIN)' ||
    fail "$1: a RUNPATH has an empty or a relative entry"
}

# uses_tree ROUTE PREFIX
uses_tree() {
  local prefix=$work/$2 libraries
  libraries=$(dirname "$(find "$prefix" -name libkiln.so)")
  quietly cmake --fresh -S embed -B app -DCMAKE_PREFIX_PATH="$prefix"
  quietly cmake --build app
  adds "$1: find_package" app/app add.kiln cpu

  # shellcheck disable=SC2046
  quietly cc embed/main.c $(PKG_CONFIG_LIBDIR=$libraries/pkgconfig pkg-config --cflags --libs kiln) -o plain
  adds "$1: pkg-config" env LD_LIBRARY_PATH="$libraries" ./plain add.kiln cpu

  quietly "$prefix/bin/kiln-run" add.kiln -D N=100 --check
  quietly "$prefix/bin/irdump" add.kiln --target sm_90a --emit asm
  quietly "$prefix/bin/kiln-conformance" --level quick layouts/
  quietly ldd "$prefix/bin/kiln-run"
  grep -qF "libkiln.so.1 => $prefix/" log || fail "$1: the tools use another tree's library"
  [[ ${KILN_SHARED_LLVM:-} == ON ]] || ! grep libLLVM log || fail "$1: the library needs LLVM"
  quietly nm --dynamic --defined-only --just-symbols "$libraries/libkiln.so"
  ! grep -v '^kiln_' log || fail "$1: the library exports other names"
  searches_safely "$1" "$prefix"/bin/* "$libraries"/*.so
  echo "ok      $1: tools"

  local manual=$prefix/share/doc/kiln/docs link
  quietly grep -ohP '\]\(\K\.\./[^)#]+' "$manual"/*.md
  while read -r link; do
    [[ -e $manual/$link ]] || fail "$1: the manual links to $link, which is not installed"
  done <log
  echo "ok      $1: manual"
}

# uses_python ROUTE REQUIREMENT
uses_python() {
  quietly python3 -m venv --clear venv
  quietly venv/bin/pip install "$2" -c "$checkout/tests/requirements-test.txt" numpy
  searches_safely "$1" venv/lib/*/site-packages/kiln/{*.so*,bin/*}
  adds "$1" venv/bin/python -c '
import kiln, numpy as np
x, z = np.array([1, 2, 3], "f4"), np.empty(3, "f4")
kiln.load("add.kiln").add(x, 10 * x, z)
print(*kiln.astype(kiln.asarray(z), kiln.int32).tolist())'
  quietly diff -r "$checkout/examples/kernels" venv/lib/*/site-packages/kiln/examples

  # The tests' environment lends its PyTorch, which is too large to install again.
  realpath "$checkout"/build/venv/lib/*/site-packages >"$(realpath venv/lib/*/site-packages)/pytorch.pth"
  quietly env PATH="$work/venv/bin" python "$checkout/tests/package/readme.py"
  echo "ok      $1: the README"
}

if [[ $given == *.whl ]]; then
  uses_python "the wheel" "$given"
  exit
elif [[ $given ]]; then
  quietly cmake --install "$given" --prefix installed
  mv installed moved
  uses_tree "cmake --install" moved
  exit
fi

git init -q --bare -b main kiln.git
git -C kiln.git fetch -q --update-shallow "$checkout" HEAD:main
git clone -q kiln.git source
quietly cmake -S source -B build -DCMAKE_BUILD_TYPE=Release -DKILN_BUILD_TESTS=OFF
quietly cmake --build build
quietly cmake --install build --prefix installed
quietly cpack --config build/CPackConfig.cmake -B packages
quietly python3 -m venv venv
quietly venv/bin/pip wheel ./source -w packages
rm -rf source build packages/_CPack_Packages

uses_tree "cmake --install" installed
mkdir tarball
tar -xf packages/*.tar.gz -C tarball --strip-components 1
uses_tree "the tarball" tarball
dpkg-deb -x packages/*.deb deb
uses_tree "the .deb" deb/usr
uses_python "the wheel" packages/*.whl

quietly cmake -S embed -B fetched -DCMAKE_BUILD_TYPE=Release -DKILN_GIT_URL="file://$work/kiln.git"
quietly cmake --build fetched --target app
adds FetchContent fetched/app add.kiln cpu
uses_python "pip install git+file://" "git+file://$work/kiln.git"

mkdir -p "$checkout/build/packages"
cp -v packages/* "$checkout/build/packages"
