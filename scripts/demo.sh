# ./dev demo: fine-tunes a small pretrained model on the intent set in apps/finetune/demo.
# Sourced by ./dev after the build. Its arguments go to the trainer and override the flags here.

demo=$root/apps/finetune/demo
model_id=sentence-transformers/all-MiniLM-L6-v2
model_files=(config.json model.safetensors tokenizer.json tokenizer_config.json vocab.txt)

# has_flag FLAG ARGUMENTS...
has_flag() {
  local flag=$1 argument
  shift
  for argument in "$@"; do [[ ${argument%%=*} == "$flag" ]] && return; done
  return 1
}

# Prints the model's folder in the hub's cache. The cache is asked first, so that a second run
# needs no network, and a hub that does not answer is given up on before the long download starts.
fetch_model() {
  local folder
  folder=$(HF_HUB_OFFLINE=1 hf download --quiet "$model_id" "${model_files[@]}" 2>/dev/null) || true
  if ! has_model "$folder"; then
    say "fetching $model_id (90 MB)"
    timeout --foreground 30 hf download --quiet "$model_id" config.json >/dev/null 2>&1 || return 1
    folder=$(hf download --quiet "$model_id" "${model_files[@]}") || return 1
  fi
  has_model "$folder" && printf '%s\n' "$folder"
}

has_model() {
  local file
  for file in "${model_files[@]}"; do [[ -e $1/$file ]] || return 1; done
}

given=("$@")
flags=()
# default FLAG VALUE: the trainer refuses a flag that comes twice.
default() { has_flag "$1" "${given[@]}" "${flags[@]}" || flags+=("$@"); }

if has_flag --model "$@" || has_flag --help "$@"; then
  :
elif model=$(fetch_model); then
  flags+=(--model "$model")
else
  say "the Hugging Face hub cannot be reached, so $model_id is not available"
  say "training a small randomly initialised encoder instead; expect a much lower accuracy"
  flags+=(--model "$demo/small-bert")
  default --from-scratch
  has_flag --train "$@" || default --epochs 30
fi

# So small a set needs more passes and smaller batches than the defaults.
has_flag --train "$@" || { default --epochs 8; default --batch-size 16; }
# The demo replaces its own last run, but none in a folder that the user names.
has_flag --out "$@" || has_flag --resume "$@" || default --overwrite
default --train "$demo/train.csv"
default --test "$demo/test.csv"
default --out "$root/runs/demo"

exec "$build_dir/bin/thaw-finetune" "${flags[@]}" "$@"
