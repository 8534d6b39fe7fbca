# ./dev matrix [ROW...]. Sourced by ./dev, not run.
#
# Does what a new user would, far from the checkout: builds thaw from a git URL, and then builds and
# runs examples/consumer against it. A row that fails keeps its folder, with the log.

# ROW           LIBTORCH  COMPILER  SHARED  CONFIGURATION  TAKEN_BY  WHOLE_SUITE
matrix='
current-gcc     current   g++-12    OFF     Debug          fetch     OFF
oldest-clang    oldest    clang++   ON      Debug          cpack     ON
wheel-clang     wheel     clang++   OFF     Release        cpack     ON
wheel-gcc       wheel     g++-12    ON      Release        fetch     OFF'

work=$cache_dir/matrix
environments=$root/tests/package/environments

# enter_libtorch NAME: sets $torch to the prefix that holds it.
enter_libtorch() {
  case $1 in
    current) enter_build_environment ;;
    oldest) enter_compiler_environment oldest "$environments/oldest.yml" ;;
    wheel)
      # The wheel's CMake package tries nvcc with our compiler, though nothing here is CUDA code.
      command -v nvcc >/dev/null || die "PyPI's wheel needs the CUDA toolkit, and nvcc is missing"
      export CUDAHOSTCXX=g++-12
      enter_compiler_environment wheel "$environments"/wheel.{yml,txt}
      ;;
  esac
  torch=$prefix
  [[ $1 != wheel ]] || torch=$(python -c 'import sysconfig as s; print(s.get_path("platlib"))')/torch
}

# The work tree as a repository of its own, uncommitted changes included.
snapshot() {
  mkdir -p "$1"
  git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --ignore-failed-read -T - -c | tar -C "$1" -x
  git -C "$1" init --quiet --initial-branch=main
  git -C "$1" add --all
  git -C "$1" -c user.name=matrix -c user.email=matrix@example.invalid commit --quiet -m snapshot
}

# try_row LIBTORCH COMPILER SHARED CONFIGURATION TAKEN_BY WHOLE_SUITE, in the row's folder.
try_row() {
  enter_libtorch "$1"
  local common=(-G Ninja -DCMAKE_CXX_COMPILER="$2" -DCMAKE_BUILD_TYPE="$4" -DCMAKE_UNITY_BUILD=ON
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_PREFIX_PATH="$torch")
  local source=(-DTHAW_GIT_URL="file://$PWD/origin" -DTHAW_GIT_TAG=main -DBUILD_SHARED_LIBS="$3")
  [[ $5 == cpack ]] || common+=(-DTHAW_BUILD_PARALLEL=OFF)
  snapshot origin

  if [[ $5 == cpack ]]; then
    cmake -S origin -B build "${common[@]}" -DTHAW_SHARED="$3" \
      -DTHAW_BUILD_TESTS="$6" -DTHAW_BUILD_EXAMPLES="$6"
    cmake --build build --parallel "$jobs" -- -k 0
    [[ $6 == OFF ]] || ctest --test-dir build --output-on-failure --exclude-regex '^package\.'
    cpack --config build/CPackConfig.cmake -B archive
    mkdir unpacked
    tar -C unpacked --strip-components=1 -xf archive/thaw-*.tar.gz
    rm -rf build archive
    source=(-Dthaw_ROOT="$PWD/unpacked")
  fi

  cp -r origin/examples/consumer .
  cmake -S consumer -B consumer/build "${common[@]}" "${source[@]}"
  cmake --build consumer/build --parallel "$jobs"
  consumer/build/train | grep 'step 2: hidden 8 x 16, body training'
  consumer/build/encode origin/tests/fixtures/models/tiny-xlm-roberta Hello | grep ' tokens, '
}

[[ $# -gt 0 ]] || set -- $(cut -d' ' -f1 <<<"$matrix")
for name; do
  grep -q "^$name " <<<"$matrix" || die "no row \"$name\"; there are:" $(cut -d' ' -f1 <<<"$matrix")
done

failures=0
for name; do
  read -ra row < <(grep "^$name " <<<"$matrix")
  rm -rf "${work:?}/$name"
  mkdir -p "$work/$name"
  say "$name: building; its log is $work/$name/log"
  SECONDS=0
  # In the background, because bash ignores errexit in a command whose status is tested.
  (cd "$work/$name" && try_row "${row[@]:1}") >"$work/$name/log" 2>&1 &
  if wait $!; then
    echo "$name: passed in $SECONDS s"
    rm -rf "${work:?}/$name"
  else
    tail -n 30 "$work/$name/log" >&2
    echo "$name: FAILED"
    failures=$((failures + 1))
  fi
done
[[ $failures -eq 0 ]]
