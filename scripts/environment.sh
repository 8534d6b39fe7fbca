# Creating and entering the conda environments of ./dev. Sourced, not run.
#
# An environment lives in the user's cache under the hash of the files that describe it, so all
# clones share it and an edit to those files gives a fresh one. Messages go to stderr.

cache_dir=${THAW_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/thaw}

say() { printf 'dev: %s\n' "$*" >&2; }
die() { say "$*"; exit 1; }

# create_with_rattler SPECIFICATION PREFIX: needs only python3.
create_with_rattler() {
  command -v python3 >/dev/null || die "install one of micromamba, mamba, conda or python3"
  local python=python3 tools=$cache_dir/bootstrap
  if ! python3 -m pip --version >/dev/null 2>&1; then
    python3 -m venv "$tools/venv" || die "python3 has neither pip nor venv: install either one"
    python=$tools/venv/bin/python
  fi
  "$python" -m pip install --quiet --upgrade --target "$tools/site" py-rattler==0.30.0 pyyaml==6.0.3
  PYTHONPATH=$tools/site "$python" "$root/scripts/create_environment.py" "$1" "$2"
}

# create_environment SPECIFICATION PREFIX
create_environment() {
  if command -v micromamba >/dev/null; then
    micromamba create --yes --override-channels -c conda-forge --file "$1" --prefix "$2"
  elif command -v mamba >/dev/null; then
    CONDA_ALWAYS_YES=true mamba env create --quiet --file "$1" --prefix "$2"
  elif command -v conda >/dev/null; then
    CONDA_ALWAYS_YES=true conda env create --quiet --file "$1" --prefix "$2"
  else
    create_with_rattler "$1" "$2"
  fi
}

# ensure_environment NAME SPECIFICATION [REQUIREMENTS]: sets $prefix.
ensure_environment() {
  local name=$1
  shift
  prefix=$cache_dir/$name-$(cat "$@" | cksum | cut -d' ' -f1)
  [[ -e $prefix/.complete ]] && return
  mkdir -p "$cache_dir"
  (
    flock 9
    [[ -e $prefix/.complete ]] && exit
    say "creating the $name environment in $prefix (once; it takes a few minutes)"
    rm -rf "$prefix"
    create_environment "$1" "$prefix"
    [[ $# -lt 2 ]] || "$prefix/bin/python" -m pip install --quiet --root-user-action=ignore -r "$2"
    touch "$prefix/.complete"
  ) 9>"$prefix.lock" >&2 </dev/null
}

# The packages' own activation scripts are left out: they export optimisation flags that would
# override the build type. Clang is the default because it reads a precompiled libtorch four times
# as fast as GCC does.
enter_compiler_environment() {
  ensure_environment "$@"
  export CONDA_PREFIX=$prefix PATH=$prefix/bin:$PATH
  export CMAKE_PREFIX_PATH=$prefix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  export CC=$prefix/bin/clang CXX=$prefix/bin/clang++
  export LDFLAGS="-fuse-ld=lld -Wl,-rpath,$prefix/lib -L$prefix/lib"
  export CCACHE_DIR=${CCACHE_DIR:-$cache_dir/ccache}
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
  export CCACHE_DEPEND=true
}

enter_build_environment() { enter_compiler_environment build "$root/environment.yml"; }

enter_reference_environment() {
  ensure_environment reference "$root"/tests/reference/{environment.yml,requirements.txt}
  export PATH=$prefix/bin:$PATH
}
