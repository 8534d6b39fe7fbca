#!/usr/bin/env bash
# Puts the pretrained models that the [hub] tests read (3 GB) into the Hugging Face cache.
# Usage: ./dev run scripts/fetch_test_models.sh
set -euo pipefail

status=0 # One model that is out of reach does not keep the others away.
tokenizer=(--include '*.json' --include '*.txt' --include '*.model' --exclude '*/*')
for model in sentence-transformers/all-MiniLM-L6-v2 google-bert/bert-base-uncased \
  FacebookAI/xlm-roberta-base FacebookAI/roberta-base distilbert/distilbert-base-uncased \
  timm/resnet18.a1_in1k; do
  hf download --quiet "$model" "${tokenizer[@]}" --include model.safetensors || status=1
done
for model in google-bert/bert-base-cased google-bert/bert-base-multilingual-cased \
  FacebookAI/roberta-base answerdotai/ModernBERT-base distilbert/distilgpt2 google-t5/t5-small \
  HuggingFaceTB/SmolLM2-135M; do
  hf download --quiet "$model" "${tokenizer[@]}" || status=1
done
exit "$status"
