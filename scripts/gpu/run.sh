# ./dev gpu [step|forget]. Sourced by ./dev, not run.
#
# Builds against a CUDA libtorch, and runs every suite and the benchmarks beside transformers. The
# work is a list of jobs, each of which leaves its log and its verdict in $results. A step takes up
# the jobs that have no verdict and ends within nine minutes, so it fits a machine that is lent by
# the command. Its status is 75 while jobs are left.

gpu_dir=$root/build/gpu
results=$gpu_dir/results
step_seconds=${THAW_STEP_SECONDS:-540}
more_to_do=75
jobs_in_step=0

# THAW_GPU_PYTHON is a Python with PyTorch for CUDA, for a machine that can install nothing.
enter_gpu_environment() {
  if [[ -z ${THAW_GPU_PYTHON:-} ]]; then
    enter_compiler_environment gpu "$root/tests/package/environments/wheel.yml" \
      "$root"/{scripts/gpu,tests/reference}/requirements.txt
    export CUDAHOSTCXX=${CUDAHOSTCXX:-g++} # The wheel's CMake package tries nvcc, which refuses Clang 22.
  fi
  gpu_python=${THAW_GPU_PYTHON:-$prefix/bin/python}
  export THAW_EXPORTS=$gpu_dir/exported-models
}

# A verdict holds for one state of the sources, on one machine's GPUs.
forget_stale_verdicts() {
  local state
  state=$(
    cd "$root"
    find CMakeLists.txt apps benchmarks cmake docs examples include scripts src tests \
      -type f ! -name '*.pyc' -print0 | sort -z | xargs -0 cksum | cksum
    nvidia-smi --query-gpu=name --format=csv 2>/dev/null || true
  )
  [[ -e $results/state && $(<"$results/state") == "$state" ]] || rm -rf "$results"
  mkdir -p "$results"
  echo "$state" >"$results/state"
}

# job NAME COMMAND...: ends the step if the time runs out. A build goes on from where it was, and
# any other job is tried again as the first of a step.
job() {
  local name=$1 began=$SECONDS status=0 verdict=passed
  shift
  [[ ! -e $results/$name.verdict ]] || return 0
  ((++jobs_in_step == 1 || began < step_seconds)) || exit $more_to_do
  timeout --kill-after=20 $((began < step_seconds ? step_seconds - began : 1)) "$@" \
    >"$results/$name.log" 2>&1 || status=$?
  if ((status != 0 && SECONDS >= step_seconds)); then
    if [[ $name == build || $jobs_in_step -gt 1 ]]; then
      say "$name: to be continued"
      exit $more_to_do
    fi
    verdict="failed, for it takes more than THAW_STEP_SECONDS"
  elif ((status != 0)); then
    verdict=failed
  elif grep -qE '\(Skipped\)$|: skipped, since' "$results/$name.log"; then
    verdict=skipped
    [[ $name != *.cuda && $name != bench.* ]] || verdict="failed, for it was skipped"
  fi
  echo "$verdict" >"$results/$name.verdict"
  say "$name: $verdict ($((SECONDS - began)) s)"
}

# The same, for what all later jobs need.
first_job() {
  job "$@"
  [[ $(<"$results/$1.verdict") == failed* ]] || return 0
  tail -n 30 "$results/$1.log" >&2
  rm "$results/$1.verdict"
  die "$1 failed: see $results/$1.log"
}

take_step() {
  local tests name model precision
  command -v nvcc >/dev/null || die "a CUDA libtorch needs the CUDA toolkit, and nvcc is missing"
  enter_gpu_environment
  forget_stale_verdicts
  [[ -e $results/configure.verdict ]] ||
    first_job configure cmake -S "$root" -B "$gpu_dir" -G Ninja -DCMAKE_UNITY_BUILD=ON \
      -DCMAKE_PREFIX_PATH="$("$gpu_python" -c 'import torch; print(torch.utils.cmake_prefix_path)')" \
      -DTHAW_BUILD_{TESTS,EXAMPLES,BENCHMARKS}=ON
  first_job build cmake --build "$gpu_dir" --parallel "$jobs"
  first_job exports "$gpu_python" "$root/tests/reference/exported.py" "$THAW_EXPORTS"
  job gpu "$gpu_python" -c 'import torch; print(torch.cuda.get_device_name(), torch.__version__)'

  tests=$(ctest --test-dir "$gpu_dir" --show-only --exclude-regex '^package\.')
  for name in $(sed -n 's/^ *Test *#[0-9]*: //p' <<<"$tests"); do
    [[ $name != *.cuda || $(<"$results/gpu.verdict") == passed ]] || continue
    job "test.$name" ctest --test-dir "$gpu_dir" --output-on-failure --tests-regex "^$name\$"
  done
  for model in MiniLM DistilBERT distilgpt2 SmolLM2-135M ViT-base ResNet-50; do
    [[ $(<"$results/gpu.verdict") == passed ]] || break
    for precision in float32 bfloat16; do
      job "bench.$model.$precision" "$gpu_python" "$root/benchmarks/exported.py" \
        "$gpu_dir/bin/bench_exported" --device cuda --dtype $precision --models $model \
        --keep "$gpu_dir/benchmark-models" --compile
    done
  done

  cat "$results"/bench.*.log 2>/dev/null || true
  (cd "$results" && grep -v passed -- *.verdict | sed 's/\.verdict:/: /') || true
  ! grep -q failed "$results"/*.verdict || die "some jobs failed: their logs are in $results"
  say "all jobs are done: their logs are in $results"
}

case ${1:-} in
  '') step_seconds=86400 && take_step ;;
  step) take_step ;;
  forget) rm -rf "$results" ;;
  *) die "usage: ./dev gpu [step|forget]" ;;
esac
