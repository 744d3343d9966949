# shellcheck shell=bash
# Sourced by the other scripts. Installs what they lack, and builds shoal.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD

say() { printf '== %s\n' "$*" >&2; }

# System packages by purpose, as Debian, Fedora and conda-forge name them.
declare -A debian=(
  [build]="g++ ccache pkgconf python3-dev python3-venv libhwy-dev libfmt-dev libcli11-dev
           libhwloc-dev nlohmann-json3-dev"
  [test]="libgtest-dev libgmock-dev iproute2"
  [mpi]="openmpi-bin libopenmpi-dev mpich libmpich-dev"
  [slurm]="slurmctld slurmd slurm-client munge"
  [clang]="clang-19 libclang-rt-19-dev llvm-19"
  [arm]="g++-aarch64-linux-gnu qemu-user"
  [suites]="lib$(readlink /usr/bin/python3 || true)-testsuite"
)
declare -A fedora=(
  [build]="gcc-c++ pkgconf python3-devel highway-devel fmt-devel cli11-devel hwloc-devel json-devel"
  [test]="gtest-devel gmock-devel iproute iproute-tc"
  [mpi]="openmpi-devel mpich-devel"
  [slurm]="slurm-slurmctld slurm-slurmd munge"
  [clang]="clang compiler-rt"
  [suites]="python3-test"
)
declare -A conda=(
  [build]="cxx-compiler pkg-config python libhwy fmt cli11 libhwloc nlohmann_json"
  [test]="gtest gmock"
  [mpi]="openmpi"
  [clang]="clangxx compiler-rt"
)

# need_system PURPOSE...
need_system() {
  local purpose package missing=() as_root=() for_fedora="" for_conda=""
  if ! command -v apt-get >/dev/null; then
    for purpose; do
      for_fedora+=" ${fedora[$purpose]-}"
      for_conda+=" ${conda[$purpose]-}"
    done
    say "This is not Debian or Ubuntu. If the build fails, install these packages:"
    printf '   dnf install%s\n   conda install -c conda-forge%s\n' "$for_fedora" "$for_conda" >&2
    return
  fi
  for purpose; do
    for package in ${debian[$purpose]}; do
      [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
        missing+=("$package")
    done
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { say "As root, run: apt-get install ${missing[*]}"; exit 1; }
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq || say "Going on with the package lists that could be read"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need_python PURPOSE...: installs scripts/requirements/PURPOSE.txt into .venv, and activates that.
need_python() {
  local purpose
  if [[ ! -x .venv/bin/pip ]]; then
    say "Making a virtual environment in .venv"
    "${PYTHON:-python3}" -m venv .venv
  fi
  export VIRTUAL_ENV=$root/.venv PATH=$root/.venv/bin:$PATH
  for purpose; do
    cmp -s "scripts/requirements/$purpose.txt" ".venv/$purpose.installed" && continue
    say "Installing the Python packages of scripts/requirements/$purpose.txt"
    python -m pip install --quiet --requirement "scripts/requirements/$purpose.txt"
    cp "scripts/requirements/$purpose.txt" ".venv/$purpose.installed"
  done
}

# build [develop]: builds in build/, and installs into .venv. "develop" adds tests and benchmarks.
build() {
  local develop=OFF settings=()
  [[ ${1-} != develop ]] || develop=ON
  ! command -v ccache >/dev/null || settings+=(-Ccmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache)
  say "Building shoal; the first time takes a few minutes"
  python -m pip install --quiet --no-build-isolation --editable . -Cbuild-dir=build \
    -Ccmake.define.SHOAL_DEVELOP=$develop "${settings[@]}"
  # Under PYTHONDONTWRITEBYTECODE, each process of each test would compile the package anew.
  python -m compileall -q python
}

is_release() { [[ $1 =~ ^[0-9]+\.[0-9]+\.[0-9]+[a-z0-9.+]*$ ]]; }
site_packages() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

# use_torch VERSION: activates an environment that holds only that PyTorch and what it needs.
# It finds all else in .venv, after its own.
use_torch() {
  local release=$1 home=$root/build/torch-$1 found
  if [[ ! -f $home/installed ]]; then
    say "Installing PyTorch $release in build/torch-$release"
    python -m venv --clear "$home"
    "$home/bin/python" -m pip install --quiet "torch==$release"
    echo "import site; site.addsitedir('$(site_packages .venv)')" \
      >"$(site_packages "$home")/rest.pth"
    touch "$home/installed"
  fi
  # `shoal run` starts scripts under the Python that runs it.
  sed "s|$root/.venv/|$home/|" .venv/bin/shoal >"$home/bin/shoal"
  chmod +x "$home/bin/shoal"
  export VIRTUAL_ENV=$home PATH=$home/bin:$PATH

  # A rank has this interpreter and these variables. A suffix such as +cpu may be left out.
  echo 'import torch; print(torch.__version__)' >"$home/release.py"
  found=$(shoal run -n 1 "$home/release.py")
  [[ $found == "$release" || $found == "$release"+* ]] ||
    { say "A rank would import PyTorch $found in place of $release. Is PYTHONPATH set?"; exit 1; }
}

clang() { command -v clang++-19 || echo clang++; }

# build_preset PRESET TARGET...: builds one of CMakePresets.json in build/PRESET.
build_preset() {
  local launcher
  launcher=$(command -v ccache) || true
  say "Building $*"
  CMAKE_CXX_COMPILER_LAUNCHER=$launcher cmake --preset "$1" --log-level=WARNING >/dev/null
  ninja -C "build/$1" --quiet "${@:2}"
}

# Tests wait a good part of their time, and most start several processes.
side_by_side=$(($(nproc) < 8 ? 3 : 6))

# run_gtest PROGRAM [ARGUMENT...]
run_gtest() {
  say "Running $1"
  seq 0 $((2 * side_by_side - 1)) | GTEST_TOTAL_SHARDS=$((2 * side_by_side)) \
    xargs -P $side_by_side -I {} env GTEST_SHARD_INDEX={} "$@" --gtest_brief=1
}
